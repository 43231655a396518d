#include "yoke/summary.hpp"

#include <nlohmann/json.hpp>

#include <cmath>

namespace yoke {
namespace {

using Json = nlohmann::ordered_json;

Json time_of(const TimeSplit& time) {
  return {{"data", time.data},
          {"compute", time.compute},
          {"communication", time.communication},
          {"waiting", time.waiting},
          {"saving", time.saving}};
}

/// Null until there has been a step.
const Telemetry* times_of(const Summary& summary) {
  return summary.telemetry != nullptr && summary.telemetry->steps() > 0 ? summary.telemetry : nullptr;
}

Json ranks_of(World& world, const Summary& summary) {
  auto ranks = Json::array();
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto& member = world.members()[rank];
    ranks.push_back({{"rank", rank},
                     {"host", member.host},
                     {"gpu", member.gpu.empty() ? Json() : Json(member.gpu)},
                     {"cpus", member.cpus},
                     {"spare_cpus", member.spare_cpus},
                     {"batch", summary.batches.at(rank)}});
    if (const auto* times = times_of(summary)) {
      const auto& record = times->ranks()[rank];
      const bool counted = world.device().backend() == "ucx";
      ranks.back().update(
          {{"samples", std::llround(record.samples)},
           {"time", time_of(record.time)},
           {"bytes_per_step",
            counted ? Json(std::llround(record.bytes_sent / static_cast<double>(times->steps()))) : Json()}});
    }
    if (!summary.digests.empty()) ranks.back()["weights_digest"] = summary.digests.at(rank);
  }
  return ranks;
}

Json results_of(const Summary& summary) {
  Json results{{"steps", summary.steps},
               {"samples_seen", summary.samples_seen},
               {"train_loss", summary.train_loss ? Json(*summary.train_loss) : Json()},
               {"images_per_second", 0.0},
               {"stragglers", Json::array()},
               {"seconds", 0.0},
               {"time", time_of({})},
               {"verdict", nullptr}};
  if (const auto* times = times_of(summary)) {
    const auto verdict = times->verdict();
    results.update({{"images_per_second", times->samples_per_second()},
                    {"stragglers", times->stragglers()},
                    {"seconds", times->seconds()},
                    {"time", time_of(mean_time(times->ranks()))},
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
              {"model", summary.model},
              {"parameters", summary.parameters},
              {"epochs", summary.epochs},
              {"epoch_size", summary.epoch_size},
              {"global_batch", summary.global_batch},
              {"peak_lr", summary.peak_rate},
              {"resumed_from_step", summary.resumed_from_step}});
  all.update(Json::parse(summary.more));
  if (!summary.status.empty()) all.update(results_of(summary));
  all["ranks"] = ranks_of(world, summary);
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace yoke
