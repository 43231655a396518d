#include "runtime/training/run_controller.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/stopped.hpp"

namespace yoke::training {
namespace {

/// A save or a stop that is due may wait for an opaque validation that is no longer than this.
constexpr double short_validation_seconds = 3;

}  // namespace

Summary summarize(const RunSpec& spec, const TrainState& state, const BatchSharding& sharding,
                  const std::filesystem::path& folder) {
  return {.folder = folder,
          .model = spec.model,
          .parameters = spec.parameters,
          .epochs = spec.epochs,
          .epoch_size = spec.epoch_size,
          .global_batch = sharding.global_batch(),
          .peak_rate = spec.peak_learning_rate,
          .resumed_from_step = state.step,
          .steps = state.step,
          .samples_seen = state.samples_seen,
          .train_loss = state.mean_loss(),
          .batches = sharding.local_batches()};
}

RunController::RunController(World& world, RunSpec spec, TrainState& state,
                             const BatchSharding& sharding, Checkpointer& checkpointer,
                             RunCallbacks& model)
    : world_(world),
      spec_(std::move(spec)),
      state_(state),
      sharding_(sharding),
      checkpointer_(checkpointer),
      model_(model),
      first_step_(state.step),
      pacer_(world, checkpointer.folder(), spec_.pace, state.step, spec_.parameters),
      steps_(spec_.policy.weighting) {}

bool RunController::start(bool has_ended) {
  if (has_ended && checkpointer_.folder().is_done_at(state_.step)) {
    const bool for_steps = is_out_of_steps() && !is_out_of_epochs();
    const auto& advice = for_steps ? spec_.advice.more_steps : spec_.advice.more_epochs;
    model_.say(fmt::format("this run has finished already, after {} steps. To train it further, {}",
                           state_.step, advice));
    return false;
  }
  checkpointer_.folder().open_metrics(state_.step);
  publish("running");
  telemetry_.emplace(world_, checkpointer_.path(), state_.step, spec_.workload, spec_.trace);
  if (spec_.validation == Validation::opaque) validating_since_ = seconds_now();
  return true;
}

bool RunController::is_out_of_epochs() const {
  return state_.epoch + (is_epoch_over() ? 1 : 0) >= spec_.epochs;
}

std::optional<double> RunController::seconds_left() const {
  if (!warmed_up_ || is_finished() || state_.samples_seen == warmed_up_->second) {
    return std::nullopt;
  }
  const auto in_epochs = (spec_.epochs - state_.epoch) * spec_.epoch_size - state_.position;
  const double in_steps = static_cast<double>(spec_.max_steps - state_.step) *
                          static_cast<double>(sharding_.global_batch());
  const auto [since, seen] = *warmed_up_;
  return std::min(static_cast<double>(in_epochs), in_steps) * (seconds_now() - since) /
         static_cast<double>(state_.samples_seen - seen);
}

void RunController::begin_batches() {
  if (batches_ended_at_ && spec_.validation == Validation::opaque) {
    validation_seconds_ = seconds_now() - *batches_ended_at_;
  }
  end_validation_pause();
  begin_interval();
}

std::int64_t RunController::next_batch_size() const {
  if (is_finished()) return 0;
  return batch_size_at(state_.position, spec_.epoch_size, sharding_.global_batch(),
                       spec_.drop_last);
}

void RunController::end_batch(const std::optional<StepResult>& step) {
  const auto batch = next_batch_size();
  state_.position += batch;
  state_.samples_seen += batch;
  own_samples_ += sharding_.shard(batch, world_.rank()).count;
  ++batches_;
  accumulating_ = !step;
  if (!step) return;
  own_samples_ -= step->unreadable_samples;
  ++state_.step;
  steps_.add(state_, batch, *step);
}

bool RunController::sync_if_due() {
  // The epoch's last interval is ended by end_batches().
  if (accumulating_ || state_.step < last_step_ || next_batch_size() == 0) return false;
  sync();
  return true;
}

void RunController::sync() {
  end_interval();
  save_or_stop_if_due();
  begin_interval();
}

// A checkpoint is best written after the validation, when the epoch is whole. But an opaque
// validation may outlast the job, so one is also written before it unless it is known to be short.
void RunController::end_batches() {
  // A run that has met its limit keeps its place, in case the limit is raised.
  if (!is_finished()) state_.position = spec_.epoch_size;
  const bool long_validation = end_interval();
  validating_since_ = seconds_now();
  model_.on_last_batch();
  if (spec_.validation == Validation::interruptible) {
    if (pacer_.stopping() && !accumulating_) stop();
  } else if (long_validation) {
    save_or_stop_if_due();
  } else if (!accumulating_ && (pacer_.stopping() || (due_.save && !batches_ended_at_))) {
    save(/*wait=*/pacer_.stopping());
  }
  batches_ended_at_ = seconds_now();
}

void RunController::log_metric(std::int64_t step, const std::string& name, double value) {
  if (step == recorded_step_) return checkpointer_.folder().add_metric(name, value);
  metrics_of_later_steps_[step].emplace_back(name, value);
}

void RunController::log_score(const Score& score) {
  release_held_step();
  write_or_fail([&] { checkpointer_.folder().add_score(score); });
}

bool RunController::end_epoch() {
  // Only the number of its epoch can tell a checkpoint that an opaque validation has run.
  if (spec_.validation == Validation::opaque) state_.next_epoch();
  if (is_finished()) return false;
  due_.save |= model_.best_step() == state_.step;
  save_or_stop_if_due();
  if (spec_.validation == Validation::interruptible) state_.next_epoch();
  return true;
}

void RunController::finish() {
  save(/*wait=*/true);
  model_.measure_for_verdict(*telemetry_);
  conclude("done");
}

void RunController::begin_interval() {
  last_step_ = state_.step + pacer_.begin(state_.step);
  model_.begin_interval();
}

/// Returns whether the last validation was long on any rank.
bool RunController::end_interval() {
  auto [timing, losses, samples] = model_.end_interval();
  timing.samples = samples.value_or(std::exchange(own_samples_, 0));
  // A run that resumes after an epoch's last batch begins with an interval that has none.
  if (std::exchange(batches_, 0) > 0) telemetry_->add(timing);
  if (!warmed_up_ && state_.step > first_step_) warmed_up_ = {seconds_now(), state_.samples_seen};

  auto totals = steps_.contribution(losses);
  totals.push_back(validation_seconds_ > short_validation_seconds ? 1 : 0);
  const std::chrono::duration<double> then(is_epoch_over() ? validation_seconds_ : 0);
  due_ = pacer_.end(state_.step, is_epoch_over(), totals, then);
  record_steps(totals);
  return totals.back() > 0;
}

void RunController::record_steps(std::span<const double> totals) {
  auto diverged_at = steps_.first_non_finite(totals);
  if (diverged_at && !must_stop_for_loss()) diverged_at.reset();
  const auto report = steps_.commit(totals, state_, diverged_at);
  for (const auto& step : report.steps) {
    release_held_step();
    held_step_ = step;
    learning_rate_ = step.rate;
  }
  diverged_ = diverged_at.has_value();
  if (diverged_) release_held_step();
  flush();
  model_.on_interval(report);
  if (diverged_) diverge("the loss");
}

/// The next flush() writes its line.
void RunController::release_held_step() {
  const auto step = std::exchange(held_step_, std::nullopt);
  if (!step) return;
  checkpointer_.folder().add_step(*step);
  recorded_step_ = step->step;
  if (const auto logged = metrics_of_later_steps_.extract(step->step)) {
    for (const auto& [name, value] : logged.mapped()) log_metric(step->step, name, value);
  }
}

bool RunController::must_stop_for_loss() {
  if (spec_.policy.non_finite_loss == NonFiniteLoss::stop) return true;
  if (!checkpointer_.find_non_finite_parameter(model_).empty()) return true;
  if (!std::exchange(warned_of_loss_, true)) {
    world_.say(
        fmt::format("warning: a loss was NaN or infinite by step {}. The parameters are still "
                    "finite, so the run goes on, and train_loss leaves out such steps",
                    state_.step));
  }
  return false;
}

void RunController::diverge(const std::string& what) {
  const auto message =
      fmt::format("{} has become NaN or infinite by step {}, at a learning rate of {:.3g}. {}",
                  what, state_.step, learning_rate_, spec_.advice.divergence);
  world_.say(message);
  end_as_failed(message, 1);
}

void RunController::flush() {
  write_or_fail([&] { checkpointer_.folder().flush(); });
}

/// Returns the message that `work` throws on rank 0, or "".
std::string RunController::failure_of(const std::function<void()>& work) {
  std::string failure;
  try {
    work();
  } catch (const std::runtime_error& error) {
    if (world_.rank() != 0) throw;
    failure = error.what();
  }
  return world_.broadcast(std::move(failure));
}

void RunController::write_or_fail(const std::function<void()>& work) {
  if (const auto failure = failure_of(work); !failure.empty()) fail(failure, 1);
}

// The cause is printed first, since the save may fail too.
void RunController::fail(const std::string& message, int status) {
  world_.say(message);
  release_held_step();
  const auto unwritten = failure_of([&] { checkpointer_.folder().flush(); });
  if (!unwritten.empty() && unwritten != message) world_.say("warning: " + unwritten);
  if (!diverged_ && !accumulating_ && save_if_sound(/*wait=*/true).empty()) {
    model_.say(fmt::format("saved  step {}", state_.step));
  }
  end_as_failed(message, status);
}

void RunController::end_as_failed(const std::string& cause, int status) {
  publish("failed");
  checkpointer_.release();
  stop_for(world_, status, cause);
}

void RunController::fail_before_step(const std::string& message, int status) {
  end_interval();
  fail(message, status);
}

void RunController::save_or_stop_if_due() {
  if (!accumulating_ && pacer_.stopping()) stop();
  if (!accumulating_ && due_.save) save(/*wait=*/false);
  if (std::exchange(due_.publish, false)) publish("running");
}

void RunController::save(bool wait) {
  release_held_step();
  flush();  // A run that resumes from the checkpoint must find a line for each of its steps.
  const auto ruined = save_if_sound(wait);
  if (!ruined.empty()) diverge("parameter " + ruined);
  flush();  // The save may have found that the folder is no longer this run's.
}

/// Returns the name of a parameter that is not finite, or "" after a save.
std::string RunController::save_if_sound(bool wait) {
  // The last update can ruin the weights before any loss shows it. Such weights must not displace
  // the good checkpoints.
  std::string ruined;
  while_saving([&] {
    ruined = checkpointer_.find_non_finite_parameter(model_);
    if (ruined.empty()) checkpointer_.save(model_, wait);
  });
  return ruined;
}

void RunController::publish(const std::string& status) {
  auto summary = summarize(spec_, state_, sharding_, checkpointer_.path());
  summary.status = status;
  summary.resumed_from_step = first_step_;
  const auto left = status == "done" ? std::nullopt : seconds_left();
  if (telemetry_) summary.telemetry = &*telemetry_;
  while_saving([&] { checkpointer_.publish(model_, summary, left); });
}

void RunController::conclude(const std::string& status) {
  publish(status);
  flush();
  if (telemetry_->steps() == 0) return;
  auto verdict = telemetry_->verdict();
  const auto notes = model_.amend_verdict(verdict);
  for (const auto& line : verdict.lines) model_.say(line);
  for (const auto& line : notes) model_.say(line);
}

void RunController::stop_validation() {
  pacer_.agree();
  stop();
}

void RunController::stop() {
  save(/*wait=*/true);
  conclude("stopped");
  checkpointer_.release();
  pacer_.leave(state_.step,
               fmt::format("To resume, {} {}", spec_.advice.resume, checkpointer_.path().string()));
}

/// Keeps the time of `work` apart from that of the training steps, and of a validation.
void RunController::while_saving(const std::function<void()>& work) {
  world_.progress("a save", state_.step);
  const bool validating = validating_since_.has_value();
  end_validation_pause();
  const double begin = seconds_now();
  work();
  if (telemetry_) telemetry_->add_pause({Phase::saving, begin, seconds_now()});
  if (validating) validating_since_ = seconds_now();
}

void RunController::end_validation_pause() {
  if (!validating_since_) return;
  telemetry_->add_pause({Phase::validation, *validating_since_, seconds_now()});
  validating_since_.reset();
}

}  // namespace yoke::training
