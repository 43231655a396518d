#include "yoke/pacer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "slurm/site.hpp"
#include "topology/text.hpp"

namespace yoke {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr Seconds stretch_time = 300ms;
constexpr std::int64_t longest_stretch = 1000;

/// Slurm then sends the job TERM. Returns why not, or nothing.
std::string requeue_job() {
  const auto environment = current_environment();
  const auto status = slurm::ask_job_status(value_of(environment, "SLURM_JOB_ID"), environment);
  if (!status.batch) return "only a batch job can be requeued";
  // A requeue would bring a cancelled job back.
  if (status.state != "RUNNING") return "the job is " + lower_case(status.state);
  const auto answer = capture({"scontrol", "requeue", status.exact_id}, environment, 30s);
  return !answer ? "scontrol did not answer" : answer->status != 0 ? "scontrol says: " + trim(answer->err) : "";
}

}  // namespace

Pacer::Pacer(World& world, const RunFolder& folder, const PacerOptions& options, std::int64_t step,
             std::int64_t parameters)
    : world_(world), folder_(folder), options_(options), first_step_(step), parameters_(parameters) {
  if (world.rank() == 0) ask_slurm();
}

void Pacer::ask_slurm() {
  const auto before = Clock::now();
  const auto environment = current_environment();
  if (environment.contains("SLURM_JOB_ID")) {
    const auto status = slurm::ask_job_status(environment.at("SLURM_JOB_ID"), environment);
    // With no answer, the last one stands.
    if (!status.state.empty()) job_end_ = status.time_left ? std::optional(before + *status.time_left) : std::nullopt;
  }
  asked_ = Clock::now();
}

Pacer::Reason Pacer::wish(Seconds until_next_chance) {
  if (world_.stop_signal() != 0) return Reason::signal;
  if (world_.rank() != 0) return Reason::none;
  // With the model, and a save that may still be running. Until one has been timed, a slow disk is assumed.
  const auto saving = std::max(2 * folder_.save_time(), Seconds(static_cast<double>(parameters_) * 16 / 50e6));
  const auto is_near = [&] { return job_end_ && Clock::now() + 15s + 2 * (until_next_chance + saving) > *job_end_; };
  // The limit can be changed, and the controller is not to be pestered.
  if (Clock::now() > asked_ + (is_near() ? 2s : 10min)) ask_slurm();
  return is_near() ? Reason::time_limit : Reason::none;
}

std::int64_t Pacer::begin(std::int64_t step) {
  began_ = Clock::now();
  began_after_ = step;
  const auto every = options_.checkpoint_steps;
  return every > 0 ? std::min(length_, every - step % every) : length_;
}

Pacer::Decision Pacer::end(std::int64_t step, bool epoch_is_over, std::vector<double>& sums, Seconds then) {
  enum Vote { signals, time_limits, save_due, summary_due, seconds, vote_count };
  const Seconds took = Clock::now() - began_;
  const auto reason = wish(took + then);
  std::array<double, vote_count> votes{reason == Reason::signal ? 1.0 : 0.0, reason == Reason::time_limit ? 1.0 : 0.0};
  // Clocks differ, so whatever depends on the time is rank 0's to say. Each epoch is saved, unless they are very short.
  if (world_.rank() == 0) {
    const auto period = epoch_is_over ? std::min<Seconds>(options_.checkpoint_period, 5s) : options_.checkpoint_period;
    votes[save_due] = folder_.time_since_save() > period ? 1 : 0;
    votes[summary_due] = Clock::now() > published_ + (epoch_is_over ? 1s : 15s) ? 1 : 0;
    votes[seconds] = took.count();
  }
  sums.insert(sums.end(), votes.begin(), votes.end());
  world_.host().all_reduce({sums.data(), sums.size(), DataType::float64}, Reduction::sum, nullptr);
  std::copy(sums.end() - vote_count, sums.end(), votes.begin());
  sums.resize(sums.size() - vote_count);

  agreed_ = std::max(agreed_, votes[signals] > 0       ? Reason::signal
                              : votes[time_limits] > 0 ? Reason::time_limit
                                                       : Reason::none);
  const double fitting = stretch_time.count() / votes[seconds] * static_cast<double>(step - began_after_);
  length_ = std::clamp<std::int64_t>(std::llround(fitting), 1, std::min(4 * length_, longest_stretch));
  if (votes[summary_due] > 0) published_ = Clock::now();
  const auto every = options_.checkpoint_steps;
  return {votes[save_due] > 0 || (every > 0 && step > began_after_ && step % every == 0), votes[summary_due] > 0};
}

bool Pacer::wants_stop() {
  wished_ = wish({});
  return wished_ != Reason::none;
}

void Pacer::agree() {
  agreed_ = wished_;
  world_.host().all_reduce({&agreed_, 1, DataType::uint8}, Reduction::max, nullptr);
}

void Pacer::leave(std::int64_t step, const std::string& how_to_go_on) {
  world_.say(fmt::format("stopped {} and saved step {}. {}",
                         agreed_ == Reason::signal ? "on a signal" : "before the job's time limit", step,
                         how_to_go_on));
  if (options_.requeue && agreed_ == Reason::time_limit && world_.rank() == 0) {
    // A job that is out of time by its first stretch would come back for ever, a step at a time.
    const auto why_not = step <= first_step_ + 1 ? "it made no progress; raise --time" : requeue_job();
    world_.say(why_not.empty() ? "the job is requeued" : "the job is not requeued: " + why_not);
  }
  world_.stop(stopped_with_checkpoint);
}

}  // namespace yoke
