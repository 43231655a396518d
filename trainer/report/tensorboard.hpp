#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string_view>

namespace yoke::trainer {

/// Writes a TensorBoard event file. Each start of a run gets a new file.
class TensorBoard {
 public:
  /// Tells TensorBoard to drop what earlier starts wrote for the training steps after `step`.
  TensorBoard(const std::filesystem::path& folder, std::int64_t step);

  void add(std::string_view tag, std::int64_t step, double value);
  /// Throws std::runtime_error if the file cannot be written.
  void flush();

 private:
  void write_event(std::int64_t step, const std::string& content);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace yoke::trainer
