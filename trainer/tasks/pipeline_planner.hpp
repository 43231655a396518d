#pragma once

#include "trainer/pipeline/placement.hpp"
#include "trainer/tasks/classifier.hpp"

namespace yoke::trainer {

/// Where a pipeline is cut, for one size of micro-batch. It is the same on all ranks.
struct PipelinePlan {
  pipeline::Cuts cuts;
  std::vector<pipeline::StageCost> stages;
  std::optional<pipeline::Placement> placement{};
};

/// Collective: measures the network, and cuts it. It keeps the `stored` cuts if they still fit.
/// Returns nothing if no cuts do. It leaves the network as it was.
std::optional<PipelinePlan> plan_pipeline(World& world, const Network& network,
                                          const DataLoader& loader, const Settings& settings,
                                          const kernels::KernelSet& kernels,
                                          std::int64_t micro_batch, const pipeline::Cuts& stored);

/// Returns the lines that tell the user of the plan.
std::vector<std::string> describe(const PipelinePlan& plan, const Network& network,
                                  const std::vector<Member>& members);

}  // namespace yoke::trainer
