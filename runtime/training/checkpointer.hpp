#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/training/callbacks.hpp"
#include "yoke/summary.hpp"

namespace yoke::training {

/// Moves a run between a model's callbacks and the run's folder. All but path(), folder() and
/// release() are collective.
class Checkpointer {
 public:
  /// Opens the folder that rank 0 names. Unless `read_only`, it refuses a second writer.
  Checkpointer(World& world, const std::filesystem::path& path, bool read_only = false);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  RunFolder& folder() { return *folder_; }

  /// Returns the newest checkpoint, or nothing for a new run. Another program's files are not
  /// overwritten, and nor is a trained model without a checkpoint: the job stops, and for the model
  /// the message ends with `advice`.
  std::optional<Checkpoint> load(const std::string& advice);

  /// Returns the name of a parameter that has become NaN or infinite, or "".
  std::string find_non_finite_parameter(RunCallbacks& model);

  /// Writes a checkpoint, in the background unless `wait`.
  void save(RunCallbacks& model, bool wait);

  /// Writes summary.json. For a run that is done or stopped, it writes model.safetensors first.
  void publish(RunCallbacks& model, Summary summary, std::optional<double> seconds_left);

  /// Lets another process have the folder. A stop may end this process without destructors.
  void release() { folder_.reset(); }

 private:
  World& world_;
  bool read_only_;
  std::optional<RunFolder> folder_;
  std::filesystem::path path_;
};

}  // namespace yoke::training
