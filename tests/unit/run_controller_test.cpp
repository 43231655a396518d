// These tests drive the run controller as a front does, on a model that is only a list of losses.

#include "runtime/training/run_controller.hpp"

#include <cmath>
#include <csignal>
#include <map>

#include "runtime/training/stored_train_state.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/thread_world.hpp"

namespace yoke::training {
namespace {

using nlohmann::json;

/// Says what happens in a run of 10 samples in batches of 4. Faults befall the last rank, and are
/// given by the training step that they come with.
struct Script {
  RunSpec spec{
      .epochs = 2, .epoch_size = 10, .advice = {"add epochs", "add steps", "rerun", "Tune"}};
  int ranks = 2;
  int batches_per_step = 1;
  std::map<std::int64_t, double> odd_losses{};
  std::int64_t signal_at = -1, ruin_at = -1, unreadable_at = -1, best_at = -1;
  bool signal_in_validation = false;
};

/// The loss of a sample is the number of its training step.
class ScriptedFront : private RunCallbacks {
 public:
  ScriptedFront(ThreadWorld& world, const Script& script, const std::filesystem::path& folder)
      : world_(world), script_(script), checkpointer_(world, folder) {
    if (const auto checkpoint = checkpointer_.load("Move it")) {
      state_ = json::parse(checkpoint->state);
    }
  }

  void run() {
    RunController run(world_, script_.spec, state_, sharding_, checkpointer_, *this);
    if (!run.start(run.is_finished())) return;
    do {
      run.begin_batches();
      while (const auto batch = run.next_batch_size()) {
        run.end_batch(train(batch));
        run.sync_if_due();
      }
      run.end_batches();
      validate(run);
    } while (run.end_epoch());
    run.finish();
  }

 private:
  [[nodiscard]] bool is_last_rank() const { return world_.rank() == world_.size() - 1; }

  std::optional<StepResult> train(std::int64_t batch) {
    const auto step = state_.step + 1;
    if (is_last_rank() && step == script_.signal_at) world_.signal = SIGTERM;
    if (++batches_ % script_.batches_per_step != 0) return std::nullopt;
    const std::int64_t unreadable = is_last_rank() && step == script_.unreadable_at ? 1 : 0;
    auto loss =
        static_cast<double>(step * (sharding_.shard(batch, world_.rank()).count - unreadable));
    if (script_.spec.policy.weighting == Weighting::per_step) loss /= static_cast<double>(batch);
    if (is_last_rank() && script_.odd_losses.contains(step)) loss = script_.odd_losses.at(step);
    ruined_ |= step == script_.ruin_at;
    losses_.push_back(loss);
    return StepResult{.learning_rate = 0.5, .unreadable_samples = unreadable};
  }

  void validate(RunController& run) {
    if (is_last_rank() && script_.signal_in_validation) world_.signal = SIGTERM;
    if (script_.spec.validation == Validation::interruptible) {
      const auto wishes = world_.gather(run.wants_stop() ? "stop" : "");
      if (std::ranges::count(wishes, "stop") > 0) run.stop_validation();
    }
    say("validated step " + std::to_string(state_.step));
    const auto metrics = checkpointer_.path() / "metrics.jsonl";
    const auto before = read_file(metrics).value_or("");
    run.log_metric(state_.step, "step", static_cast<double>(state_.step));
    run.log_score({.correct = state_.step, .total = 100});
    if (!read_file(metrics).value_or("").starts_with(before)) say("rewrote a line");
  }

  void begin_interval() override {}
  IntervalResult end_interval() override {
    const std::vector spans(losses_.size(), Span{Phase::update, 0, 1e-3});
    return {{spans}, std::exchange(losses_, {})};
  }
  void synchronize() override {}
  std::string find_non_finite_parameter() override { return ruined_ ? "fc.weight" : ""; }
  std::string weights_digest() override { return "digest"; }
  std::function<Checkpoint()> gather_checkpoint() override {
    return [this] { return Checkpoint{state_.step, json(state_).dump(), "tensors"}; };
  }
  std::function<std::string()> gather_model_file() override {
    return [this] { return "weights of step " + std::to_string(state_.step); };
  }
  [[nodiscard]] std::int64_t best_step() const override { return script_.best_at; }
  void say(const std::string& line) override { world_.say(line); }

  ThreadWorld& world_;
  const Script& script_;
  Checkpointer checkpointer_;
  TrainState state_;
  BatchSharding sharding_{4, world_.size(), script_.spec.policy};
  std::vector<double> losses_;
  int batches_ = 0;
  bool ruined_ = false;
};

/// A run's folder, in which scripts can be started one after another.
class ScriptedRun {
 public:
  /// Returns what was printed, having checked that all ranks end with `status`.
  std::string start(const Script& script, int status = 0) {
    const auto outcome = run_on_threads(
        script.ranks, [&](ThreadWorld& world) { ScriptedFront(world, script, path()).run(); });
    INFO(outcome.errors);
    CHECK(outcome.statuses == std::vector(script.ranks, status));
    return outcome.errors;
  }

  [[nodiscard]] const std::filesystem::path& path() const { return scratch_.path(); }
  [[nodiscard]] std::string file(const std::string& name) const {
    return read_file(path() / name).value_or("");
  }
  [[nodiscard]] json summary() const { return json::parse(file("summary.json")); }

  /// Returns one key of each line of metrics.jsonl.
  [[nodiscard]] json metric(const char* key) const {
    auto values = json::array();
    for (const auto& line : words(file("metrics.jsonl"))) values.push_back(json::parse(line)[key]);
    return values;
  }

  /// Returns the step, epoch and position of each checkpoint.
  [[nodiscard]] json checkpoints() const {
    auto found = json::array();
    if (!std::filesystem::exists(path() / "checkpoints")) return found;
    for (const auto& entry : std::filesystem::directory_iterator(path() / "checkpoints")) {
      const TrainState state = json::parse(read_file(entry.path() / "state.json").value());
      found.push_back({state.step, state.epoch, state.position});
    }
    std::sort(found.begin(), found.end());
    return found;
  }

 private:
  Scratch scratch_;
};

Script as_library() {
  Script script;
  script.spec.policy = library_policy;
  script.spec.validation = Validation::opaque;
  return script;
}

/// Makes every training step a sync interval of its own.
Script saving_every_step(Script script = {}) {
  script.spec.pace.checkpoint_steps = 1;
  return script;
}

}  // namespace

TEST_CASE("controller: a run goes through its epochs, and is finished once") {
  Script script;
  script.ranks = GENERATE(1, 3, 5);
  ScriptedRun run;
  CHECK_THAT(run.start(script),
             contains("validated step 3") && contains("validated step 6") && contains("cause  "));
  CHECK(run.metric("loss") == json{1, 2, 3, 4, 5, 6});
  CHECK(run.metric("samples_seen") == json{4, 8, 10, 14, 18, 20});
  CHECK(run.metric("epoch") == json{1, 1, 1, 2, 2, 2});
  CHECK(run.summary()["status"] == "done");
  CHECK(run.file("model.safetensors") == "weights of step 6");

  const auto before = run.file("summary.json");
  CHECK_THAT(run.start(script),
             contains("finished already, after 6 steps") && contains("add epochs"));
  CHECK(run.file("summary.json") == before);
}

TEST_CASE("controller: a step's line is written once, with its validation") {
  ScriptedRun run;
  CHECK_THAT(run.start(GENERATE(Script{}, saving_every_step(), as_library())),
             !contains("rewrote a line"));
  CHECK(run.metric("val_step") == json{nullptr, nullptr, 3, nullptr, nullptr, 6});
  CHECK(run.metric("eval")[2]["correct"] == 3);
}

TEST_CASE("controller: the short batch weighs in the epoch's loss as the policy says") {
  ScriptedRun by_samples;
  by_samples.start({});
  CHECK(by_samples.summary()["train_loss"] == (4 * 4 + 4 * 5 + 2 * 6) / 10.0);
  ScriptedRun by_steps;
  by_steps.start(as_library());
  CHECK(by_steps.summary()["train_loss"] == 5);
}

TEST_CASE("controller: a limit on steps ends the run inside an epoch, and can be raised") {
  Script script;
  script.spec.max_steps = 2;
  ScriptedRun run;
  CHECK_THAT(run.start(script), contains("validated step 2"));
  CHECK(run.checkpoints() == json::array({{2, 0, 8}}));
  CHECK_THAT(run.start(script), contains("add steps"));
  run.start({});
  CHECK(run.metric("samples_seen") == json{4, 8, 10, 14, 18, 20});
  CHECK(run.summary()["resumed_from_step"] == 2);
}

TEST_CASE("controller: a run that is already past a lowered number of epochs trains no further") {
  Script script;
  script.spec.max_steps = 4;
  ScriptedRun run;
  script.signal_at = 4;
  run.start(script, 75);
  Script shorter;
  shorter.spec.epochs = 1;
  run.start(shorter);
  CHECK(run.summary()["status"] == "done");
  CHECK(run.checkpoints().back() == json{4, 1, 4});
}

TEST_CASE("controller: drop_last skips the short batch") {
  auto script = as_library();
  script.spec.drop_last = true;
  ScriptedRun run;
  run.start(script);
  CHECK(run.metric("samples_seen") == json{4, 8, 12, 16});
}

TEST_CASE("controller: a signal to one rank saves and stops all, and the run resumes") {
  const auto plain = saving_every_step(GENERATE(Script{}, as_library()));
  auto script = plain;
  script.signal_at = 2;
  ScriptedRun run;
  CHECK_THAT(run.start(script, 75),
             contains("stopped on a signal and saved step 2. To resume, rerun"));
  CHECK(run.summary()["status"] == "stopped");
  CHECK(run.file("model.safetensors") == "weights of step 2");
  CHECK(run.file(".lock").empty());
  run.start(plain);
  CHECK(run.metric("loss") == json{1, 2, 3, 4, 5, 6});
}

TEST_CASE("controller: a stop at the end of an epoch waits only for an opaque validation") {
  Script interruptible;
  interruptible.signal_at = 3;
  ScriptedRun run;
  CHECK_THAT(run.start(interruptible, 75), !contains("validated"));
  CHECK(run.checkpoints() == json::array({{3, 0, 10}}));
  CHECK_THAT(run.start({}), contains("validated step 3"));

  auto opaque = as_library();
  opaque.signal_at = 3;
  ScriptedRun other;
  CHECK_THAT(other.start(opaque, 75), contains("validated step 3"));
  CHECK(other.checkpoints() == json::array({{3, 1, 0}}));
  CHECK_THAT(other.start(as_library()), !contains("validated step 3"));
}

TEST_CASE("controller: a signal interrupts a validation that polls") {
  Script script;
  script.signal_in_validation = true;
  ScriptedRun run;
  CHECK_THAT(run.start(script, 75), contains("on a signal") && !contains("validated"));
  CHECK(run.checkpoints() == json::array({{3, 0, 10}}));
}

TEST_CASE("controller: nothing is saved while gradients are accumulating") {
  auto script = saving_every_step(as_library());
  script.batches_per_step = 2;
  script.signal_at = 2;  // It comes with the epoch's last batch, which has no training step.
  ScriptedRun run;
  run.start(script, 75);
  CHECK(run.checkpoints() == json{{1, 0, 8}, {2, 1, 4}});
}

TEST_CASE("controller: the best step is saved, and kept") {
  Script script;
  script.spec.epochs = 5;
  script.best_at = 3;
  ScriptedRun run;
  run.start(script);
  CHECK(run.checkpoints().front() == json{3, 0, 10});
  ScriptedRun often;
  often.start(saving_every_step(script));
  CHECK(often.checkpoints() == json{{3, 0, 10}, {13, 4, 4}, {14, 4, 8}, {15, 4, 10}});
}

TEST_CASE("controller: unreadable samples count neither as seen nor in the loss") {
  Script script;
  script.unreadable_at = 2;
  ScriptedRun run;
  run.start(script);
  CHECK(run.metric("samples_seen") == json{4, 7, 9, 13, 17, 19});
  CHECK(run.metric("loss") == json{1, 2, 3, 4, 5, 6});
  CHECK(run.summary()["ranks"][1]["samples"] == 9);
}

TEST_CASE("controller: a loss that is not finite fails the run at that step") {
  auto script = GENERATE(Script{}, as_library());
  script.odd_losses[4] = GENERATE(NAN, INFINITY);
  if (script.spec.policy.non_finite_loss != NonFiniteLoss::stop) script.ruin_at = 4;
  ScriptedRun run;
  CHECK_THAT(
      run.start(script, 1),
      contains("the loss has become NaN or infinite by step 4, at a learning rate of 0.5. Tune"));
  CHECK(run.metric("loss") == json{1, 2, 3, nullptr});
  CHECK(run.summary()["status"] == "failed");
  CHECK(run.summary()["samples_seen"] == 14);
  CHECK(run.summary()["train_loss"].is_null());
  CHECK(run.file("model.safetensors").empty());
}

TEST_CASE("controller: a program that survives such a loss is warned once") {
  auto script = saving_every_step(as_library());
  script.odd_losses = {{2, NAN}, {6, INFINITY}};
  ScriptedRun run;
  CHECK_THAT(run.start(script), contains("NaN or infinite by step 2") && !contains("by step 6"));
  CHECK(run.metric("loss") == json{1, nullptr, 3, 4, 5, nullptr});
  CHECK(run.summary()["train_loss"] == 4.5);
}

TEST_CASE("controller: ruined weights displace no checkpoint") {
  auto script = saving_every_step(GENERATE(Script{}, as_library()));
  script.ruin_at = 2;
  ScriptedRun run;
  CHECK_THAT(run.start(script, 1),
             contains("parameter fc.weight has become NaN or infinite by step 2"));
  CHECK(run.checkpoints() == json::array({{1, 0, 4}}));
  CHECK(run.summary()["status"] == "failed");
}

TEST_CASE("controller: a trained model without checkpoints is not overwritten") {
  ScriptedRun run;
  run.start({});
  std::filesystem::remove_all(run.path() / "checkpoints");
  CHECK_THAT(run.start({}, 2), contains("holds a trained model") && contains("Move it"));
  CHECK(run.file("model.safetensors") == "weights of step 6");
}

TEST_CASE("the margin before a time limit assumes a slow disk only until a save is timed") {
  // This scontrol stands in for Slurm's, and gives the job two more minutes.
  const Scratch scratch;
  scratch.write("scontrol",
                "#!/bin/sh\necho JobId=7 JobState=RUNNING RunTime=00:00:00 TimeLimit=00:02:00\n");
  std::filesystem::permissions(scratch.path() / "scontrol", std::filesystem::perms::owner_all);
  const auto path = value_of(current_environment(), "PATH");
  setenv("PATH", scratch.path().c_str(), 1);
  setenv("SLURM_JOB_ID", "7", 1);
  std::vector<bool> stops;
  run_on_threads(1, [&](World& world) {
    RunFolder folder(world, scratch.path() / "run");
    Pacer pacer(world, folder, {}, 0, /*parameters=*/1'000'000'000);
    stops.push_back(pacer.wants_stop());
    folder.save([] { return Checkpoint{1, "{}", "tensors"}; }, /*wait=*/true);
    stops.push_back(pacer.wants_stop());
  });
  unsetenv("SLURM_JOB_ID");
  setenv("PATH", path.c_str(), 1);
  CHECK(stops == std::vector{true, false});
}

}  // namespace yoke::training
