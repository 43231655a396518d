#include "yoke/summary.hpp"

#include <nlohmann/json.hpp>

#include <cmath>

#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/telemetry/time_json.hpp"

namespace yoke {
namespace {

using Json = nlohmann::ordered_json;
using telemetry::time_split_json;

/// Returns the run's telemetry, or null until there has been a training step.
const Telemetry* telemetry_with_steps(const Summary& summary) {
  if (summary.telemetry == nullptr || summary.telemetry->steps() <= 0) return nullptr;
  return summary.telemetry;
}

Json ranks_json(World& world, const Summary& summary) {
  auto ranks = Json::array();
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto& member = world.members()[rank];
    ranks.push_back({{"rank", rank},
                     {"host", member.host},
                     {"gpu", member.gpu.empty() ? Json() : Json(member.gpu)},
                     {"cpus", member.cpus},
                     {"spare_cpus", member.spare_cpus},
                     {"batch", summary.batches.at(rank)}});
    if (const auto* telemetry = telemetry_with_steps(summary)) {
      const auto& record = telemetry->ranks()[rank];
      Json bytes_per_step;  // stays null unless the backend counts bytes
      if (world.device().backend() == "ucx") {
        bytes_per_step = std::llround(record.bytes_sent / static_cast<double>(telemetry->steps()));
      }
      ranks.back().update({{"samples", std::llround(record.samples)},
                           {"images_per_second", record.samples / telemetry->seconds()},
                           {"time", time_split_json(record.time)},
                           {"bytes_per_step", bytes_per_step},
                           {"suspended", telemetry->interference()[rank].suspended},
                           {"queued", telemetry->interference()[rank].queued}});
    }
    if (!summary.digests.empty()) ranks.back()["weights_digest"] = summary.digests.at(rank);
  }
  return ranks;
}

/// Returns null outside Slurm.
Json job_json() {
  const auto environment = current_environment();
  const auto number = [&](const char* variable) {
    const auto value = to_count(value_of(environment, variable));
    return value ? Json(*value) : Json();
  };
  if (!environment.contains("SLURM_JOB_ID")) return {};
  return {{"id", number("SLURM_JOB_ID")},
          {"array_id", number("SLURM_ARRAY_JOB_ID")},
          {"array_index", number("SLURM_ARRAY_TASK_ID")},
          {"restart_count", to_count(value_of(environment, "SLURM_RESTART_COUNT")).value_or(0)}};
}

Json results_json(const Summary& summary) {
  Json results{{"steps", summary.steps},
               {"samples_seen", summary.samples_seen},
               {"train_loss", summary.train_loss ? Json(*summary.train_loss) : Json()},
               {"images_per_second", 0.0},
               {"stragglers", Json::array()},
               {"seconds", 0.0},
               {"time", time_split_json({})},
               {"verdict", nullptr}};
  if (const auto* telemetry = telemetry_with_steps(summary)) {
    const auto verdict = telemetry->verdict();
    results.update({{"images_per_second", telemetry->samples_per_second()},
                    {"stragglers", telemetry->stragglers()},
                    {"seconds", telemetry->seconds()},
                    {"time", time_split_json(mean_time(telemetry->ranks()))},
                    {"verdict", {{"cause", verdict.cause}, {"lines", verdict.lines}}}});
  }
  return results;
}

}  // namespace

std::string to_json(World& world, const Summary& summary) {
  Json all{{"format", 1}};
  if (!summary.status.empty()) all["status"] = summary.status;
  all.update({{"world_size", world.size()},
              {"device", world.cuda_device() ? "cuda" : "cpu"},
              {"backend", world.device().backend()},
              {"out", summary.folder},
              {"job", job_json()},
              {"model", summary.model},
              {"parameters", summary.parameters},
              {"epochs", summary.epochs},
              {"epoch_size", summary.epoch_size},
              {"global_batch", summary.global_batch},
              {"peak_lr", summary.peak_rate},
              {"resumed_from_step", summary.resumed_from_step}});
  all.update(Json::parse(summary.more));
  if (!summary.status.empty()) all.update(results_json(summary));
  all["ranks"] = ranks_json(world, summary);
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace yoke
