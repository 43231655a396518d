#pragma once

#include <optional>

#include "runtime/training/checkpoints.hpp"
#include "runtime/training/lock.hpp"
#include "runtime/training/metrics.hpp"

namespace yoke::training {

/// Does all writing to a run's folder, on one rank, and only while it holds the folder's lock.
///
/// If the lock is lost, the folder may be another run's by now. The writer then moves to a new
/// folder beside it, so that the weights can still be saved, and flush() throws from then on.
class FolderWriter {
 public:
  FolderWriter(std::filesystem::path folder, Progress progress, Metrics::Warn warn);

  void save(Checkpoint checkpoint, std::int64_t best_step, bool wait);
  void write(const std::string& file, std::string_view content);
  void open_metrics(std::int64_t step);
  /// Returns null before open_metrics(). What is added there is written by flush().
  Metrics* metrics() { return metrics_ ? &*metrics_ : nullptr; }
  /// Writes the metrics. Throws if that fails, if a background save has failed, or if the writer
  /// has had to move.
  void flush();

  [[nodiscard]] std::chrono::duration<double> save_time() const {
    return checkpoints_->save_time();
  }

 private:
  void open();
  bool keep_a_lock();
  void with_lock(const std::function<void()>& work);

  const std::filesystem::path first_folder_;
  std::filesystem::path folder_ = first_folder_;
  Progress progress_, guard_;
  Metrics::Warn warn_;
  std::optional<Lock> lock_;
  std::optional<Checkpoints> checkpoints_;
  std::optional<Metrics> metrics_;
};

}  // namespace yoke::training
