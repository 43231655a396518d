// World builds these conveniences on its host communicator.

#include "yoke/world.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <system_error>

#include "base/process.hpp"
#include "runtime/stopped.hpp"

namespace yoke {

std::string module_path(const std::string& name) {
  return installed_file("lib").string() + "/yoke/" + name + ".so";
}

void World::say(const std::string& line) const {
  if (rank() == 0) yoke::say(line);
}

void World::stop(int status) { stop_for(*this, status, ""); }

void stop_for(World& world, int status, const std::string& cause) {
  // Once a rank has exited, Slurm may kill another that has yet to print its message. The gather is
  // the barrier that prevents that.
  (void)std::fflush(nullptr);
  const auto causes = world.gather(cause);
  const auto first = std::ranges::find_if_not(causes, &std::string::empty);
  throw Stopped{status, first == causes.end() ? "" : *first};
}

std::vector<std::string> World::gather(const std::string& mine) {
  const std::uint64_t length = mine.size();
  std::vector<std::uint64_t> lengths(size());
  host().all_gather(&length, lengths.data(), sizeof length, nullptr);
  auto padded = mine;
  padded.resize(*std::max_element(lengths.begin(), lengths.end()));
  std::string all(padded.size() * size(), '\0');
  host().all_gather(padded.data(), all.data(), padded.size(), nullptr);
  std::vector<std::string> parts;
  for (const auto bytes : lengths) parts.push_back(all.substr(parts.size() * padded.size(), bytes));
  return parts;
}

std::string World::broadcast(std::string text) {
  std::uint64_t length = text.size();
  host().broadcast(&length, sizeof length, 0, nullptr);
  text.resize(length);
  host().broadcast(text.data(), length, 0, nullptr);
  return text;
}

SharedMemory World::share(std::size_t bytes) {
  bytes = std::max<std::size_t>(bytes, 1);
  const auto on_this_node = [&](const Member& member) {
    return member.node == members()[rank()].node;
  };
  const auto leader =
      std::find_if(members().begin(), members().end(), on_this_node) - members().begin();
  // The node's ranks open its first rank's nameless file through /proc. Each rank makes a file, in
  // case it cannot open that one.
  Descriptor file(memfd_create("yoke", MFD_CLOEXEC));
  if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make shared memory");
  }
  const auto identity = [](const Descriptor& descriptor) {
    struct stat status{};
    fstat(descriptor.get(), &status);
    return fmt::format(" {}:{}", status.st_dev, status.st_ino);
  };
  const auto offer =
      gather(fmt::format("/proc/{}/fd/{}", getpid(), file.get()) + identity(file))[leader];
  bool first = true;
  if (rank() != leader) {
    // In another PID namespace, the path leads to something else.
    Descriptor theirs(
        open(offer.substr(0, offer.find(' ')).c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK));
    first = !theirs || !offer.ends_with(identity(theirs));
    if (!first) file = std::move(theirs);
  }
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file.get(), 0);
  if (data == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot map shared memory");
  }
  host().barrier();
  return {{static_cast<std::uint8_t*>(data), [bytes](void* mapped) { munmap(mapped, bytes); }},
          first};
}

}  // namespace yoke
