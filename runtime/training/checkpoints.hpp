#pragma once

#include <future>
#include <vector>

#include "base/durable.hpp"
#include "yoke/run_folder.hpp"

namespace yoke::training {

inline constexpr auto checkpoints_folder = "checkpoints";
inline constexpr auto checkpoint_tensors_file = "tensors.safetensors";

/// Returns the name of a checkpoint's folder, such as "step-000000300".
std::string checkpoint_name(std::int64_t step);

/// Returns whether a folder has the files of one checkpoint, which may be damaged.
bool is_checkpoint(const std::filesystem::path& folder);

/// Reads one checkpoint, whatever its folder is called. Throws std::invalid_argument if it is
/// damaged.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

/// Returns the highest step in a folder of checkpoints, without reading any of them.
std::optional<std::int64_t> newest_step(const std::filesystem::path& folder);

/// A folder of checkpoints, of which the last three and the best are kept. A failed write throws
/// std::runtime_error.
class Checkpoints {
 public:
  Checkpoints(std::filesystem::path folder, Progress progress);

  /// Returns the newest whole checkpoint, or nothing if none was ever saved. Each newer one that is
  /// damaged gets a line in `notes`, and is renamed if `set_aside`, which a writer must ask for.
  /// Throws std::invalid_argument if all are damaged, or if the newest is of a later format.
  std::optional<Checkpoint> load(std::vector<std::string>& notes, bool set_aside);

  /// Writes in the background, once the previous save is over. The file `before` is made durable
  /// first, if it still exists.
  void save(std::shared_ptr<const Checkpoint> checkpoint, std::int64_t best_step,
            const std::filesystem::path& before);

  /// Throws what a finished save threw. With `wait`, it first waits for a save that is running.
  void check(bool wait);

  /// Returns how long the last finished save took to write, or zero.
  [[nodiscard]] std::chrono::duration<double> save_time() const { return save_time_; }

 private:
  std::filesystem::path folder_;
  Progress progress_;
  std::chrono::duration<double> save_time_{};
  std::future<std::chrono::duration<double>> saving_;
};

}  // namespace yoke::training
