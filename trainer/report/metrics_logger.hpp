#pragma once

#include <optional>

#include "runtime/training/run_controller.hpp"
#include "trainer/report/console.hpp"
#include "trainer/report/tensorboard.hpp"

namespace yoke::trainer {

/// Shows a run's losses, scores and throughput on the console, and in TensorBoard if asked.
class MetricsLogger {
 public:
  /// Collective, just before the first training step. `state` and `controller` are read as the run
  /// goes on. TensorBoard's files go in `board_folder`.
  MetricsLogger(World& world, Console& console, const RunState& state,
                const training::RunController& controller, std::int64_t epoch_size,
                const std::optional<std::filesystem::path>& board_folder);

  void log_interval(const training::IntervalReport& report);
  /// Logs the validation that the state now holds.
  void log_validation(std::size_t samples);

 private:
  [[nodiscard]] std::string describe_pace() const;

  Console& console_;
  const RunState& state_;
  const training::RunController& controller_;
  const Telemetry& telemetry_ = controller_.telemetry();
  std::int64_t epoch_size_;
  std::optional<TensorBoard> board_;
  double logged_seconds_ = 0, logged_samples_ = 0;
};

}  // namespace yoke::trainer
