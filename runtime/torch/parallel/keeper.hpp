#pragma once

#include "runtime/torch/parallel/optimizers.hpp"
#include "runtime/torch/parallel/replica.hpp"
#include "yoke/run_folder.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::parallel {

/// Brings the ranks to one starting point, new or resumed, and keeps the run's folder. All of it is collective.
class Keeper {
 public:
  Keeper(World& world, Replica& replica, Optimizers& optimizers, const DataParallelOptions& options);

  Course& course() { return course_; }
  RunFolder& folder() { return *folder_; }

  /// Stops the job instead if a parameter is NaN, as that must not displace good checkpoints.
  void save(bool wait, const Telemetry& telemetry);
  /// Writes summary.json; and the model, unless the run is still going or has failed.
  void publish(const std::string& status, const Telemetry* telemetry);
  /// Lets another process have the folder. A stop may end this one with no destructors.
  void release() { folder_.reset(); }

 private:
  void compare_ranks();
  Course fresh_course();
  std::vector<std::string> resume_from(const Checkpoint& checkpoint);
  void introduce(const std::vector<std::string>& rates, const std::vector<std::string>& notes);
  NamedTensors settled_state();

  World& world_;
  Replica& replica_;
  Optimizers& optimizers_;
  const DataParallelOptions& options_;
  Course course_;
  std::optional<RunFolder> folder_;
  std::int64_t first_step_ = 0;
  bool drifted_ = false;
};

}  // namespace yoke::parallel
