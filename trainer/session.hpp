#pragma once

#include <memory>
#include <optional>

#include "trainer/engine/learner.hpp"
#include "trainer/engine/weights.hpp"
#include "trainer/models/model.hpp"
#include "trainer/run/console.hpp"
#include "trainer/run/summary.hpp"

namespace yoke::trainer {

/// A run that is ready for its next step, whether new or resumed. Its constructor and methods are collective.
class Session {
 public:
  Session(World& joined, Options given);

  /// Calls `use` while the network holds the ranks' mean batch-norm statistics in place of this rank's own.
  void with_common_statistics(const std::function<void()>& use);

  /// A Rehearsal.
  std::optional<double> rehearse_together(std::int64_t samples, bool precisely);

  void save_checkpoint(bool wait);

  /// Writes summary.json; and the model, unless the run is still going or has failed.
  void publish(const std::string& status, const Telemetry* telemetry = nullptr);

  World& world;
  Options options;
  Console console;
  c10::Device device;
  RunFolder folder;
  RunState state;
  Report report;
  Dataset data;
  std::unique_ptr<Network> network;
  std::unique_ptr<Feeder> feeder;
  std::unique_ptr<Learner> learner;

 private:
  /// What an earlier start of the run left.
  struct Past {
    RunState state;
    Resumption flags;
    NamedTensors tensors;
  };

  std::optional<Past> recall();
  void open_data(const Model& model, const std::optional<ModelCard>& inherited, bool published);
  void build_network(const Model& model, const std::optional<Weights>& start, bool use_graph);
  void restore(const Past& past);
  std::string size_batch_and_rate(const Recipe& recipe, const std::optional<Past>& past);
  void introduce(const std::string& batch_reason, const std::optional<Past>& past);
};

/// Collective.
c10::Device open_device(World& world, const Options& options);

/// Trains to the end or to a stop, and returns the exit status.
int train(Session& session);

/// --evaluate and --predict.
int infer(World& world, const Options& options);

}  // namespace yoke::trainer
