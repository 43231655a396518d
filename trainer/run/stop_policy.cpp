#include "trainer/run/stop_policy.hpp"

#include "yoke/job.hpp"

namespace yoke::trainer {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

StopPolicy::StopPolicy(const World& world) : world_(world) {
  if (world.rank() == 0) ask_slurm();
}

void StopPolicy::ask_slurm() {
  using std::chrono::floor, std::chrono::seconds;
  const auto before = Clock::now();
  const auto left = time_left(job_end_ ? std::optional(floor<seconds>(*job_end_ - before)) : std::nullopt);
  job_end_ = left ? std::optional(before + *left) : std::nullopt;
  asked_ = Clock::now();
}

Stop StopPolicy::wish(std::chrono::duration<double> needed) {
  if (world_.stop_signal() != 0) return Stop::signal;
  if (world_.rank() != 0) return Stop::no;
  const auto is_near = [&] { return job_end_ && Clock::now() + 15s + 2 * needed > *job_end_; };
  // The limit can be changed, and the controller is not to be pestered.
  if (Clock::now() > asked_ + (is_near() ? 2s : 10min)) ask_slurm();
  return is_near() ? Stop::time_limit : Stop::no;
}

}  // namespace yoke::trainer
