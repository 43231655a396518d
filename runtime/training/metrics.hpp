#pragma once

#include "base/durable.hpp"
#include "yoke/run_folder.hpp"

namespace yoke::training {

inline constexpr auto metrics_file = "metrics.jsonl";

/// Returns the training step of a line that Metrics has written, and nothing for any other line.
std::optional<std::int64_t> step_of_metrics_line(std::string_view line);

/// Writes metrics.jsonl, which has one line for each training step. Its calls throw
/// std::runtime_error if the file cannot be written.
class Metrics {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// Drops the lines after `step`, because those training steps will be repeated. Lines that it
  /// cannot read stay where they are.
  Metrics(std::filesystem::path path, std::int64_t step, Warn warn);

  void add(const StepRecord& step);
  /// Adds a validation score to the last line.
  void add_score(const Score& score);
  /// Adds a program's own validation metric there, under the key "val_NAME".
  void add_metric(const std::string& name, double value);
  /// Writes what was added. If someone has deleted or changed the file, it goes on at the end of
  /// what is there now. It calls `before_writing` once the file is open.
  void flush(const Progress& before_writing);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void extend_last_line(const std::string& key, const std::string& value);

  std::filesystem::path path_;
  Warn warn_;
  std::int64_t size_ = 0;    ///< This is the file's size after the last write.
  std::int64_t offset_ = 0;  ///< `pending_` belongs at this offset.
  std::string pending_, last_line_;
};

}  // namespace yoke::training
