#include "runtime/training/folder_writer.hpp"

#include <fmt/format.h>

namespace yoke::training {
namespace {

namespace fs = std::filesystem;

fs::path unused_name_beside(const fs::path& folder) {
  const auto whole = (fs::absolute(folder) / "").lexically_normal().parent_path();
  auto name = whole.string() + "-rescued";
  for (int number = 2; fs::exists(name); ++number) {
    name = fmt::format("{}-rescued-{}", whole.string(), number);
  }
  return name;
}

}  // namespace

FolderWriter::FolderWriter(fs::path folder, Progress progress, Metrics::Warn warn)
    : first_folder_(std::move(folder)), progress_(std::move(progress)), warn_(std::move(warn)) {
  // A write reports progress just before it takes effect, so a process that was suspended in the
  // middle of one replaces nothing.
  guard_ = [this] {
    progress_();
    if (lock_->state() != Lock::State::lost) return;
    throw std::runtime_error(folder_.string() + " is no longer this run's");
  };
  open();
}

void FolderWriter::open() {
  checkpoints_.reset();  // This waits for a save, which uses the lock.
  lock_.reset();
  lock_.emplace(folder_, progress_);
  checkpoints_.emplace(folder_ / checkpoints_folder, guard_);
}

/// Returns whether the writer has had to move.
bool FolderWriter::keep_a_lock() {
  const auto state = lock_ ? lock_->state() : Lock::State::lost;
  if (state == Lock::State::held) return false;
  if (state == Lock::State::cleared) {
    checkpoints_->check(/*wait=*/true);
    open();
    return false;
  }
  folder_ = unused_name_beside(first_folder_);
  metrics_.reset();
  open();
  return true;
}

void FolderWriter::with_lock(const std::function<void()>& work) {
  keep_a_lock();
  try {
    work();
  } catch (const std::runtime_error&) {
    if (!keep_a_lock()) throw;
    work();
  }
}

void FolderWriter::save(Checkpoint checkpoint, std::int64_t best_step, bool wait) {
  const auto shared = std::make_shared<const Checkpoint>(std::move(checkpoint));
  with_lock([&] {
    checkpoints_->save(shared, best_step, metrics_ ? metrics_->path() : fs::path());
    checkpoints_->check(wait);
  });
}

void FolderWriter::write(const std::string& file, std::string_view content) {
  with_lock([&] { write_atomically(folder_ / file, content, guard_); });
}

void FolderWriter::open_metrics(std::int64_t step) {
  with_lock([&] { metrics_.emplace(folder_ / metrics_file, step, warn_); });
}

void FolderWriter::flush() {
  with_lock([&] {
    if (metrics_) metrics_->flush(guard_);
    checkpoints_->check(/*wait=*/false);
  });
  if (folder_ == first_folder_) return;
  throw std::runtime_error(
      fmt::format("{} was removed or replaced, or another run has taken it over. This run leaves "
                  "it alone, and saves in {}",
                  first_folder_.string(), folder_.string()));
}

}  // namespace yoke::training
