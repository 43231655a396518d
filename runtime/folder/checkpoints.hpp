#pragma once

#include <future>
#include <vector>

#include "topology/durable.hpp"
#include "yoke/run_folder.hpp"

namespace yoke::folder {

/// CRC-32, as eight hexadecimal digits.
std::string checksum(std::string_view bytes);

/// A folder of checkpoints, of which the last three and the best are kept. Write errors are std::runtime_error.
class Checkpoints {
 public:
  Checkpoints(std::filesystem::path folder, Progress progress);

  /// The newest that is whole, or nothing if none was ever saved. Damaged ones that are newer each get a line in
  /// `notes`, and are renamed if `set_aside`, which a writer must ask for. Throws std::invalid_argument if all are
  /// damaged, or the newest is of a later format.
  std::optional<Checkpoint> load(std::vector<std::string>& notes, bool set_aside);

  /// Writes in the background, after the save before it. `before` is a file to be made durable first.
  void save(Checkpoint checkpoint, std::int64_t best_step, const std::filesystem::path& before);

  /// Throws what a save threw. With `wait`, only once it is over.
  void check(bool wait);

  /// How long the last finished save took.
  [[nodiscard]] std::chrono::duration<double> save_time() const { return save_time_; }

 private:
  std::filesystem::path folder_;
  Progress progress_;
  std::chrono::duration<double> save_time_{};
  std::future<std::chrono::duration<double>> saving_;
};

}  // namespace yoke::folder
