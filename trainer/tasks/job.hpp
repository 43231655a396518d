#pragma once

#include <optional>

#include "runtime/training/run_spec.hpp"
#include "runtime/training/sharding.hpp"
#include "trainer/report/console.hpp"
#include "trainer/tasks/classifier.hpp"
#include "trainer/tasks/kernel_chooser.hpp"
#include "trainer/tasks/model_choice.hpp"
#include "trainer/tasks/pipeline_stage.hpp"
#include "trainer/tasks/previous_run.hpp"

namespace yoke::trainer {

/// The parts of a run, new or resumed, that is ready for its next training step.
class TrainingJob {
 public:
  /// Collective. It prints the run's settings, or stops the job with what is wrong with them.
  TrainingJob(World& joined, Options given);

  [[nodiscard]] std::int64_t epoch_size() const { return std::ssize(data.train); }
  /// Returns what the run controller needs to know.
  [[nodiscard]] training::RunSpec spec() const;
  /// Returns the size that the global batch would not pass on more ranks, if there is one.
  [[nodiscard]] std::optional<std::int64_t> batch_limit() const;
  [[nodiscard]] bool is_out_of_patience() const {
    return options.patience && state.epochs_since_best >= *options.patience;
  }
  /// Returns null without --ema.
  [[nodiscard]] const WeightAverage* average() const {
    return classifier ? classifier->average() : nullptr;
  }

  World& world;
  Options options;
  Console console;
  c10::Device device;
  training::Checkpointer checkpointer;
  Recipe recipe;
  RunState state;
  Dataset data;
  std::unique_ptr<Network> network;
  std::optional<DataLoader> loader;
  std::optional<KernelChooser> chooser;
  // A job has one of these two. In a dry run, a pipeline has neither.
  std::unique_ptr<Classifier> classifier;
  std::unique_ptr<PipelineStage> stage;
  std::optional<training::BatchSharding> sharding;

 private:
  void settle_model(const ModelChoice& model, const std::optional<PreviousRun>& previous);
  void settle_length();
  void check_init(const PreviousRun& previous);
  /// Returns whether the network has a new head, in place of the one in `start`.
  bool build_network(const ModelChoice& model, std::optional<Weights>& start, bool use_graph);
  void keep_copy(const ExportedFile& file);
  void measure_precision();
  std::string settle_batch(const std::optional<PreviousRun>& previous);
  std::optional<double> probe_pipeline(std::int64_t micro_batch);
  void restore(const PreviousRun& previous, const NamedTensors& stored);
  void warn_of_settings();
  [[nodiscard]] bool is_pipeline() const { return options.parallel.stages > 1; }

  bool precision_is_open_ = false;  ///< It is auto, and no run has settled it.
  std::optional<PipelinePlan> plan_;
};

}  // namespace yoke::trainer
