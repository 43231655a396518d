// Two guards. A kernel lock is exact and ends with the process, but some shared file systems keep it within one node,
// or have none. So the writer also keeps changing the lock file, and a newcomer from another machine watches for that.

#include "runtime/folder/lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <condition_variable>
#include <mutex>

#include "topology/text.hpp"

namespace yoke::folder {
namespace {

using namespace std::chrono_literals;

constexpr auto renewal_period = 1s;
constexpr auto watch_time = 6s;
/// A killed writer's lock lasts until the kernel has taken its process apart.
constexpr auto dying_time = 2s;

}  // namespace

Lock::Lock(const std::filesystem::path& folder, const Progress& progress) : path_(folder / ".lock") {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    throw std::invalid_argument(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  }
  file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file_) {
    error.assign(errno, std::generic_category());
    throw std::invalid_argument(fmt::format("cannot write in the folder {}: {}", folder.string(), error.message()));
  }
  const bool locked = lock();
  const auto found = read();
  if (!found.empty() && !(locked && found.find(machine_) != std::string::npos)) {
    for (const auto end = std::chrono::steady_clock::now() + watch_time; std::chrono::steady_clock::now() < end;) {
      std::this_thread::sleep_for(200ms);
      if (const auto now = read(); !now.empty() && now != found) refuse();
      if (progress) progress();
    }
  }
  if (!renew()) throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  renewer_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock held(mutex);
    while (!std::condition_variable_any().wait_for(held, stop, renewal_period, [&] { return stop.stop_requested(); })) {
      renew();
    }
  });
}

Lock::~Lock() {
  renewer_ = {};
  if (ftruncate(file_.get(), 0) == 0) fdatasync(file_.get());
}

/// Returns false if the file system has no locks.
bool Lock::lock() {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  const auto end = std::chrono::steady_clock::now() + dying_time;
  while (fcntl(file_.get(), F_OFD_SETLK, &whole) != 0) {
    if (errno != EAGAIN && errno != EACCES) return false;
    if (std::chrono::steady_clock::now() > end) refuse();
    std::this_thread::sleep_for(50ms);
  }
  return true;
}

/// Opened anew each time, which makes NFS look at the server's copy.
std::string Lock::read() const { return read_file(path_).value_or(""); }

bool Lock::renew() {
  const auto job = value_of(environment_, "SLURM_JOB_ID");
  const auto text = fmt::format(
      "{:100}\n{}\n{:20}\n",
      fmt::format("process {} on {}{}", getpid(), slurm::node_name(environment_), job.empty() ? "" : ", job " + job),
      machine_, ++renewals_);
  return pwrite(file_.get(), text.data(), text.size(), 0) > 0 && fdatasync(file_.get()) == 0;
}

void Lock::refuse() const {
  const auto holder = read();
  throw std::invalid_argument(fmt::format("another run is writing {} ({}); wait for it, or choose another folder",
                                          path_.parent_path().string(), trim(holder.substr(0, holder.find('\n')))));
}

}  // namespace yoke::folder
