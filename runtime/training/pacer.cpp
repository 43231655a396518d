// Each rank votes at the end of a sync interval, and one all-reduce adds up the votes. Any rank may
// have had a signal. Clocks differ, so only rank 0 votes on what depends on the time: the job's
// time limit, whether a save or a summary is due, and the length of the next interval.
//
// slurmctld may be slow or down, so it is asked in the background. Its answer is waited for only
// briefly, before the first training step and before a stop for the time limit.

#include "yoke/pacer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <ctime>

#include "base/text.hpp"
#include "slurm/background.hpp"
#include "slurm/site.hpp"

namespace yoke {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr Seconds interval_time = 300ms;
constexpr std::chrono::seconds query_period = 10min;
constexpr auto retry_period = 10s;
constexpr std::int64_t most_steps_in_interval = 1000;

/// Returns how long a stop may take to write the checkpoint and the model, after a save that may
/// still be running. Until a save has been timed, a slow disk is assumed.
Seconds time_to_stop(Seconds last_save, std::int64_t parameters) {
  if (last_save > 0s) return 2 * last_save;
  constexpr double bytes_per_parameter = 16;
  constexpr double bytes_per_second = 50e6;
  return Seconds(static_cast<double>(parameters) * bytes_per_parameter / bytes_per_second);
}

slurm::JobStatus own_job_status(const Environment& environment) {
  return slurm::ask_job_status(value_of(environment, "SLURM_JOB_ID"), environment);
}

/// Returns why this job can never be requeued, or "" if no such cause is known.
std::string obstacle_to_requeue(const slurm::JobStatus& status, const Environment& environment) {
  if (!environment.contains("SLURM_JOB_ID")) return "this is not a Slurm job";
  if (!find_program("scontrol", environment)) return "there is no scontrol on the PATH";
  if (status.state.empty()) return "";
  if (!status.batch) return "only a batch job can be requeued";
  if (!status.may_requeue) return "Slurm may not requeue this job; submit it with sbatch --requeue";
  return "";
}

/// Returns the time that SLURM_JOB_END_TIME leaves. Slurm sets it from 23.02 on, when the job
/// starts. If that time has passed, the limit must have been raised since.
std::optional<std::chrono::seconds> time_left_by_variable(const Environment& environment) {
  const auto end = std::strtoll(value_of(environment, "SLURM_JOB_END_TIME").c_str(), nullptr, 10);
  const auto now = std::time(nullptr);
  constexpr long long longest = 3650LL * 24 * 3600;
  if (!environment.contains("SLURM_JOB_ID") || end <= now) return std::nullopt;
  return std::chrono::seconds(std::min(end - now, longest));
}

/// Requeues this job, to which Slurm then sends TERM. Returns why it could not, or "".
std::string requeue_job() {
  const auto environment = current_environment();
  const auto status = own_job_status(environment);
  if (auto obstacle = obstacle_to_requeue(status, environment); !obstacle.empty()) return obstacle;
  if (status.state.empty()) return "slurmctld did not answer";
  // A requeue would bring a cancelled job back.
  if (status.state != "RUNNING") return "the job is " + lower_case(status.state);
  const auto answer = capture({"scontrol", "requeue", status.exact_id}, environment, 30s);
  if (!answer) return "scontrol did not answer";
  return answer->status == 0 ? "" : "scontrol says: " + trim(answer->err);
}

/// Returns whether the answer came within `limit`. The wait counts as progress.
template <class T>
bool await_answer(World& world, const std::future<T>& answer, Seconds limit) {
  const auto end = std::chrono::steady_clock::now() + limit;
  while (answer.wait_for(std::min<Seconds>(limit, 100ms)) != std::future_status::ready) {
    if (std::chrono::steady_clock::now() >= end) return false;
    world.progress();
  }
  return true;
}

void warn_if_requeue_cannot_work(World& world) {
  auto answer = slurm::in_background([environment = current_environment()] {
    return obstacle_to_requeue(own_job_status(environment), environment);
  });
  if (!await_answer(world, answer, 2s)) return;
  const auto obstacle = answer.get();
  if (!obstacle.empty()) {
    say("warning: the job will not be requeued at its time limit: " + obstacle);
  }
}

/// Holds the query that is under way. The released layout of Pacer has no room for it.
std::future<slurm::JobStatus>& job_status_query() {
  thread_local std::future<slurm::JobStatus> query;
  return query;
}

}  // namespace

Pacer::Pacer(World& world, const RunFolder& folder, const PacerOptions& options, std::int64_t step,
             std::int64_t parameters)
    : world_(world),
      folder_(folder),
      options_(options),
      first_step_(step),
      parameters_(parameters) {
  if (world.rank() != 0) return;
  // Slurm's answer replaces this, but a container may have no scontrol to ask with.
  if (const auto left = time_left_by_variable(current_environment())) {
    job_end_ = Clock::now() + *left;
  }
  ask_slurm();
  take_answer(1s);
  if (options.requeue) warn_if_requeue_cannot_work(world);
}

void Pacer::ask_slurm() {
  asked_ = Clock::now();
  const auto environment = current_environment();
  if (!environment.contains("SLURM_JOB_ID")) return;
  job_status_query() = slurm::in_background([environment] { return own_job_status(environment); });
}

void Pacer::take_answer(Seconds limit) {
  auto& query = job_status_query();
  if (!query.valid() || !await_answer(world_, query, limit)) return;
  const auto status = query.get();
  // If Slurm does not answer, its last answer stands, and it is asked again soon.
  if (status.state.empty()) {
    asked_ = Clock::now() - query_period + retry_period;
    return;
  }
  job_end_.reset();
  if (status.time_left) job_end_ = asked_ + *status.time_left;
}

Pacer::Reason Pacer::wish(Seconds until_next_chance) {
  if (world_.stop_signal() != 0) return Reason::signal;
  if (world_.rank() != 0) return Reason::none;
  const auto saving = time_to_stop(folder_.save_time(), parameters_);
  const auto margin = 15s + 2 * (until_next_chance + saving);
  const auto is_near = [&] { return job_end_ && Clock::now() + margin > *job_end_; };
  // The time limit can be changed, but slurmctld must not be asked too often.
  take_answer(0s);
  if (Clock::now() > asked_ + (is_near() ? 2s : query_period)) {
    ask_slurm();
    if (is_near()) take_answer(5s);
  }
  return is_near() ? Reason::time_limit : Reason::none;
}

std::int64_t Pacer::begin(std::int64_t step) {
  began_ = Clock::now();
  began_after_ = step;
  const auto every = options_.checkpoint_steps;
  return every > 0 ? std::min(length_, every - step % every) : length_;
}

Pacer::Decision Pacer::end(std::int64_t step, bool epoch_is_over, std::vector<double>& sums,
                           Seconds then) {
  enum Vote { signals, time_limits, save_due, summary_due, seconds, vote_count };
  const Seconds took = Clock::now() - began_;
  const auto reason = wish(took + then);
  std::array<double, vote_count> votes{};
  if (reason == Reason::signal) votes[signals] = 1;
  if (reason == Reason::time_limit) votes[time_limits] = 1;
  if (world_.rank() == 0) {
    // Each epoch is saved, unless epochs are very short.
    auto period = options_.checkpoint_period;
    if (epoch_is_over) period = std::min<Seconds>(period, 5s);
    if (folder_.time_since_save() > period) votes[save_due] = 1;
    if (Clock::now() > published_ + (epoch_is_over ? 1s : 15s)) votes[summary_due] = 1;
    votes[seconds] = took.count();
  }
  sums.insert(sums.end(), votes.begin(), votes.end());
  world_.host().all_reduce({sums.data(), sums.size(), DataType::float64}, Reduction::sum, nullptr);
  std::copy(sums.end() - vote_count, sums.end(), votes.begin());
  sums.resize(sums.size() - vote_count);

  if (votes[time_limits] > 0) agreed_ = std::max(agreed_, Reason::time_limit);
  if (votes[signals] > 0) agreed_ = Reason::signal;
  if (votes[summary_due] > 0) published_ = Clock::now();

  const auto steps = step - began_after_;
  const double fitting = interval_time.count() / votes[seconds] * static_cast<double>(steps);
  const auto most = std::min(4 * length_, most_steps_in_interval);
  length_ = std::clamp<std::int64_t>(std::llround(fitting), 1, most);

  const auto every = options_.checkpoint_steps;
  const bool at_checkpoint_step = every > 0 && step / every > began_after_ / every;
  return {votes[save_due] > 0 || at_checkpoint_step, votes[summary_due] > 0};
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
  const auto* why = agreed_ == Reason::signal ? "on a signal" : "before the job's time limit";
  if (world_.stop_signal() == SIGPIPE) why = "on SIGPIPE, as its output was closed,";
  world_.say(fmt::format("stopped {} and saved step {}. {}", why, step, how_to_go_on));
  if (options_.requeue && agreed_ == Reason::time_limit && world_.rank() == 0) {
    // A job that is out of time after its first step would come back for ever, a step at a time.
    std::string why_not = "it made no progress; raise --time";
    if (step > first_step_ + 1) {
      auto answer = slurm::in_background(requeue_job);
      why_not = await_answer(world_, answer, 1min) ? answer.get() : "scontrol did not answer";
    }
    world_.say(why_not.empty() ? "the job is requeued" : "the job is not requeued: " + why_not);
  }
  world_.stop(stopped_with_checkpoint);
}

}  // namespace yoke
