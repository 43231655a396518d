#include "trainer/cli/parallelism.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "base/text.hpp"

namespace yoke::trainer {
namespace {

struct Feature {
  bool is_on = false;
  std::string flag;
};

void refuse_together(const Feature& one, const std::vector<Feature>& others) {
  for (const auto& other : others) {
    if (!one.is_on || !other.is_on) continue;
    throw std::invalid_argument(
        fmt::format("{} is not supported together with {}", other.flag, one.flag));
  }
}

}  // namespace

void check_parallelism(const Options& options, int ranks) {
  const auto& parallel = options.parallel;
  const Feature local{parallel.strategy == Strategy::local, "--strategy local"};
  const Feature async{parallel.is_async(), "--strategy async"};
  const Feature adasum{parallel.adasum, "--reduce adasum"};
  const Feature pipeline{parallel.stages > 1, "--pipeline"};
  if (options.flags.contains("sync-every") && !local.is_on) {
    throw std::invalid_argument("--sync-every needs --strategy local");
  }
  if (options.flags.contains("max-staleness") && !async.is_on) {
    throw std::invalid_argument("--max-staleness needs --strategy async");
  }
  for (const auto& way : {local, async, adasum, pipeline}) {
    refuse_together(way, {{options.sync_bn, "--sync-bn"},
                          {options.balance, "--balance"},
                          {options.ema > 0, "--ema"},
                          {options.flags.contains("bucket-size"), "--bucket-size"}});
  }
  const Feature compress{options.compress, "--compress bf16"};
  const Feature graph{options.cuda_graph.value_or(false), "--cuda-graph on"};
  const Feature fp16{options.precision == Precision::fp16, "--precision fp16"};
  refuse_together(adasum, {compress});
  refuse_together(async, {adasum, compress, graph});
  refuse_together(
      pipeline, {local, async, adasum, graph, fp16, {options.auto_batch, "--batch-per-gpu auto"}});
  if (ranks % parallel.stages == 0) return;
  throw std::invalid_argument(fmt::format(
      "--pipeline {0} needs a multiple of {0} ranks, and this job step has {1}. Ask for "
      "more GPUs, or give another --pipeline",
      parallel.stages, ranks));
}

std::string describe(const Parallelism& parallel) {
  if (parallel.is_async()) {
    return fmt::format(
        "a parameter server on every rank; a rank may be {} ahead, and an update's staleness "
        "divides its learning rate",
        counted(parallel.max_staleness, "step"));
  }
  if (parallel.strategy != Strategy::local && !parallel.adasum) return {};
  return fmt::format(
      "each rank has its own optimizer; {} after {}",
      parallel.adasum ? "Adasum combines their updates" : "the weights are averaged",
      parallel.sync_every == 1 ? "each step" : fmt::format("every {} steps", parallel.sync_every));
}

}  // namespace yoke::trainer
