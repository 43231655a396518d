#include "trainer/tasks/pipeline_planner.hpp"

#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include "base/text.hpp"
#include "runtime/torch/device/memory.hpp"
#include "trainer/pipeline/neighbours.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {
namespace {

using pipeline::OperationCost;

/// The rest is for the batches on their way, and for workspaces.
constexpr double usable_memory = 0.9;

/// Returns how many copies of its trained weights a stage needs besides them.
double more_copies(const Settings& settings, int replicas) {
  const auto kind = settings.optimizer;
  const double states = kind == OptimizerKind::sgd || kind == OptimizerKind::lars ? 1 : 2;
  const double for_the_all_reduce = replicas > 1 ? 1 : 0;
  return 1 + states + for_the_all_reduce;
}

/// Collective: takes the fastest rank's times, which have the least noise, and the most memory.
void agree_on(World& world, std::vector<OperationCost>& costs) {
  std::vector<double> numbers;
  for (const auto& cost : costs)
    numbers.insert(numbers.end(), {-cost.seconds, cost.activation_bytes});
  world.host().all_reduce({numbers.data(), numbers.size(), DataType::float64}, Reduction::max,
                          nullptr);
  for (std::size_t i = 0; i < costs.size(); ++i) {
    costs[i].seconds = -numbers[2 * i];
    costs[i].activation_bytes = numbers[2 * i + 1];
  }
}

void check_room_for_cuts(const std::vector<OperationCost>& costs, const Settings& settings) {
  const auto most =
      1 + std::ranges::count(std::span(costs).subspan(1), true, &OperationCost::may_begin_stage);
  if (most >= settings.parallel.stages) return;
  throw std::invalid_argument(fmt::format(
      "--pipeline {} is too many for {}, which can be split into at most {}. Layers that share a "
      "weight stay together",
      settings.parallel.stages, settings.model, counted(most, "stage")));
}

}  // namespace

std::optional<PipelinePlan> plan_pipeline(World& world, const Network& network,
                                          const DataLoader& loader, const Settings& settings,
                                          const kernels::KernelSet& kernels,
                                          std::int64_t micro_batch, const pipeline::Cuts& stored) {
  const auto device = loader.device();
  const auto buffers = network.parameters.copy_buffers();
  double free = usable_memory * static_cast<double>(device_memory_limit()) -
                static_cast<double>(device_memory_in_use(device));
  std::vector<OperationCost> training;
  std::vector<OperationCost> inference;
  world.together([&] {
    try {
      const PassInputs inputs{kernels, at::zeros({}, device)};
      const auto images = loader.noise(micro_batch).images;
      const pipeline::TrialPass pass{network, images, inputs, type_of(settings.precision)};
      training = pipeline::profile(world, pass, Mode::training);
      inference = pipeline::profile(world, pass, Mode::inference);
      check_room_for_cuts(training, settings);
    } catch (const c10::Error& error) {
      if (!is_out_of_memory(error)) throw;
      free = 0;
    }
  });
  network.parameters.restore_buffers(buffers);
  world.host().all_reduce({&free, 1, DataType::float64}, Reduction::min, nullptr);
  if (free <= 0) return std::nullopt;
  agree_on(world, training);

  const int stages = settings.parallel.stages;
  const auto batch = batch_of_a_replica(settings, world.size(), settings.global_batch);
  const pipeline::Budget budget{stages, (batch + micro_batch - 1) / micro_batch,
                                more_copies(settings, world.size() / stages), free};
  auto cuts = stored;
  if (!pipeline::costs_of_stages(training, budget, cuts)) {
    cuts = pipeline::find_cuts(training, budget).value_or(pipeline::Cuts());
  }
  const auto costs = pipeline::costs_of_stages(training, budget, cuts);
  if (!costs) return std::nullopt;
  PipelinePlan plan{cuts, *costs};
  world.together([&] { plan.placement.emplace(network, cuts, inference); });
  return plan;
}

std::vector<std::string> describe(const PipelinePlan& plan, const Network& network,
                                  const std::vector<Member>& members) {
  const auto ranks = pipeline::ranks_by_place(members);
  const auto stages = plan.stages.size();
  bool crosses_nodes = false;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    crosses_nodes |= members[ranks[i]].node != members[ranks[i - i % stages]].node;
  }
  std::vector<std::string> lines{fmt::format(
      "pipe   {} of {} stages{}", counted(ranks.size() / stages, "replica"), stages,
      crosses_nodes ? "; activations cross the network, as the stages are on several nodes" : "")};
  const auto operations = network.outline(Mode::training).operations;
  for (std::size_t stage = 0; stage < stages; ++stage) {
    const auto first = stage == 0 ? 0 : plan.cuts[stage - 1];
    const auto end = stage + 1 < stages ? plan.cuts[stage] : std::ssize(operations);
    std::vector<std::string> names;
    for (auto i = first; i < end; ++i) {
      if (!operations[i].name.empty()) names.push_back(operations[i].name);
    }
    auto layers = names.empty() ? "no weights" : names.front();
    if (names.size() > 1) layers += " to " + names.back();
    lines.push_back(
        fmt::format("       stage {}, on rank {}: {}; {:.3g} ms a micro-batch, {:.0f} MiB", stage,
                    ranks[stage], layers, 1000 * plan.stages[stage].seconds,
                    std::ceil(plan.stages[stage].bytes / (1 << 20))));
  }
  return lines;
}

}  // namespace yoke::trainer
