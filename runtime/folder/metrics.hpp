#pragma once

#include "yoke/run_folder.hpp"

namespace yoke::folder {

/// metrics.jsonl: one line for each step. Throws std::runtime_error if it cannot be written.
class Metrics {
 public:
  /// Keeps the lines up to `step`, as the later ones will be made again.
  Metrics(std::filesystem::path path, std::int64_t step);

  void add(const StepRecord& step);
  void flush();

  /// Adds a validation to the last line.
  void add_score(const Score& score);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::uintmax_t written_ = 0;  ///< the bytes that are to stay
  std::string pending_, last_line_;
};

}  // namespace yoke::folder
