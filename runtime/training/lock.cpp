// Two mechanisms guard the folder. A kernel lock is exact and ends with the process, but some
// shared file systems enforce it only within one node, or not at all. So the writer also renews the
// lock file every second, and a new process on another machine watches the file for changes before
// it takes over.
//
// Neither stops a user from removing the folder, and a suspended writer renews nothing. So a writer
// asks for state() before it changes anything.

#include "runtime/training/lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <condition_variable>
#include <mutex>

#include "base/text.hpp"

namespace yoke::training {
namespace {

using namespace std::chrono_literals;

constexpr auto lock_renewal_period = 1s;
constexpr auto lock_watch_time = 6s;
/// A killed writer keeps its lock until the kernel has torn down its process.
constexpr auto lock_release_time = 2s;

std::string describe_this_process() {
  const auto environment = current_environment();
  const auto job = value_of(environment, "SLURM_JOB_ID");
  auto holder = fmt::format("process {} on {}", getpid(), slurm::node_name(environment));
  if (!job.empty()) holder += ", job " + job;
  return holder;
}

enum class Identity : std::uint8_t { same, other, missing };

/// Says what `path` now leads to. An error that may pass, such as EIO, proves no change.
Identity identity_of(const std::filesystem::path& path, const Descriptor& opened) {
  struct stat now{};
  struct stat then{};
  if (stat(path.c_str(), &now) != 0) {
    return errno == ENOENT || errno == ENOTDIR ? Identity::missing : Identity::same;
  }
  if (fstat(opened.get(), &then) != 0) return errno == ESTALE ? Identity::other : Identity::same;
  return now.st_dev == then.st_dev && now.st_ino == then.st_ino ? Identity::same : Identity::other;
}

}  // namespace

Lock::Lock(const std::filesystem::path& folder, const Progress& progress)
    : path_(folder / ".lock"),
      signature_(fmt::format("{:100}\n{}\n", describe_this_process(), machine_)) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    throw std::invalid_argument(
        fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  }
  folder_ = Descriptor(open(folder.c_str(), O_PATH | O_CLOEXEC));
  file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file_) {
    error.assign(errno, std::generic_category());
    throw std::invalid_argument(
        fmt::format("cannot write in the folder {}: {}", folder.string(), error.message()));
  }
  const auto kernel_lock = lock();
  const auto found = read();
  const auto holder = trim(found.substr(0, found.find('\n')));
  // The kernel knows whether a writer on its own machine has ended.
  const bool has_ended =
      kernel_lock == KernelLock::taken && found.find(machine_) != std::string::npos;
  if (!found.empty() && !has_ended && is_renewed_soon(found, progress)) {
    throw std::invalid_argument(
        fmt::format("another run is writing {} ({}); wait for it, or choose another folder",
                    folder.string(), holder));
  }
  if (kernel_lock == KernelLock::busy && lock() == KernelLock::busy) {
    throw std::invalid_argument(fmt::format(
        "{} is locked by {}, which is not renewing the lock. If that run is suspended, resume it "
        "or cancel it. If its machine has died, remove {} and start again",
        folder.string(), holder.empty() ? "another process" : holder, path_.string()));
  }
  if (!renew()) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  }
  renewer_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock held(mutex);
    while (!std::condition_variable_any().wait_for(held, stop, lock_renewal_period,
                                                   [&] { return stop.stop_requested(); })) {
      if (state() == State::held) renew();
    }
  });
}

Lock::~Lock() {
  renewer_ = {};
  if (state() == State::held && ftruncate(file_.get(), 0) == 0) fdatasync(file_.get());
  // Closing the file is not enough, because a data loader's forked workers share the lock.
  struct flock whole{};
  whole.l_type = F_UNLCK;
  fcntl(file_.get(), F_OFD_SETLK, &whole);
}

Lock::State Lock::state() const {
  if (identity_of(path_.parent_path(), folder_) != Identity::same) return State::lost;
  const auto file = identity_of(path_, file_);
  if (file == Identity::missing) return State::cleared;
  if (file == Identity::other) return State::lost;
  const auto text = read_file(path_);
  return !text || text->starts_with(signature_) ? State::held : State::lost;
}

Lock::KernelLock Lock::lock() {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  const auto end = std::chrono::steady_clock::now() + lock_release_time;
  while (fcntl(file_.get(), F_OFD_SETLK, &whole) != 0) {
    if (errno != EAGAIN && errno != EACCES) return KernelLock::unsupported;
    if (std::chrono::steady_clock::now() > end) return KernelLock::busy;
    std::this_thread::sleep_for(50ms);
  }
  return KernelLock::taken;
}

/// Opens the file again for each read, which makes NFS check the server's copy.
std::string Lock::read() const { return read_file(path_).value_or(""); }

bool Lock::is_renewed_soon(const std::string& found, const Progress& progress) const {
  for (const auto end = std::chrono::steady_clock::now() + lock_watch_time;
       std::chrono::steady_clock::now() < end;) {
    std::this_thread::sleep_for(200ms);
    if (const auto now = read(); !now.empty() && now != found) return true;
    if (progress) progress();
  }
  return false;
}

bool Lock::renew() {
  const auto text = fmt::format("{}{:20}\n", signature_, ++renewals_);
  return pwrite(file_.get(), text.data(), text.size(), 0) > 0 && fdatasync(file_.get()) == 0;
}

}  // namespace yoke::training
