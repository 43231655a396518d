#include "trainer/run/summary.hpp"

#include <nlohmann/json.hpp>

#include <cmath>

namespace yoke::trainer {
namespace {

using Json = nlohmann::ordered_json;

Json time_of(const TimeSplit& time) {
  return {{"data", time.data},
          {"compute", time.compute},
          {"communication", time.communication},
          {"waiting", time.waiting},
          {"saving", time.saving}};
}

Json ranks_of(World& world, const Settings& settings, const Report& report) {
  auto ranks = Json::array();
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto& member = world.members()[rank];
    ranks.push_back({{"rank", rank},
                     {"host", member.host},
                     {"gpu", member.gpu.empty() ? Json() : Json(member.gpu)},
                     {"cpus", member.cpus},
                     {"spare_cpus", member.spare_cpus},
                     {"batch", report.shares.part(settings.global_batch, rank).count}});
    if (report.steps > 0) {
      const auto& record = report.records[rank];
      const bool counted = world.device().backend() == "ucx";
      ranks.back().update(
          {{"samples", std::llround(record.samples)},
           {"time", time_of(record.time)},
           {"bytes_per_step",
            counted ? Json(std::llround(record.bytes_sent / static_cast<double>(report.steps))) : Json()}});
    }
    if (!report.digests.empty()) ranks.back()["weights_digest"] = report.digests[rank];
  }
  return ranks;
}

Json results_of(const RunState& state, const Report& report) {
  auto skipped = Json::array();
  for (const auto& [path, why] : state.skipped_files) skipped.push_back(path);
  const auto& score = state.score;
  return {
      {"steps", state.step},
      {"samples_seen", state.samples_seen},
      {"train_loss",
       state.epoch_samples > 0 ? Json(state.epoch_loss / static_cast<double>(state.epoch_samples)) : Json()},
      {"eval",
       {{"correct", score.correct}, {"total", score.total}, {"loss", score.total > 0 ? Json(score.loss) : Json()}}},
      {"best_step", state.best_step < 0 ? Json() : Json(state.best_step)},
      {"images_per_second", report.images_per_second},
      {"skipped_files", skipped},
      {"stragglers", report.stragglers},
      {"replayed_steps", report.replayed_steps},
      {"seconds", report.seconds},
      {"time", time_of(mean_time(report.records))},
      {"verdict", report.steps > 0 ? Json{{"cause", report.verdict.cause}, {"lines", report.verdict.lines}} : Json()}};
}

}  // namespace

std::string summary_json(World& world, const RunState& state, const Report& report) {
  const auto& settings = state.settings;
  Json summary{{"format", 1}};
  if (!report.status.empty()) summary["status"] = report.status;
  summary.update({{"world_size", world.size()},
                  {"device", world.cuda_device() ? "cuda" : "cpu"},
                  {"backend", world.device().backend()},
                  {"out", report.folder},
                  {"data", state.card.data},
                  {"model", settings.model},
                  {"parameters", report.parameters},
                  {"classes", state.card.classes},
                  {"precision", name_of(settings.precision)},
                  {"optimizer", name_of(settings.optimizer)},
                  {"epochs", settings.epochs},
                  {"epoch_size", report.epoch_size},
                  {"seed", settings.seed},
                  {"global_batch", settings.global_batch},
                  {"batch_limit", report.batch_limit ? Json(*report.batch_limit) : Json()},
                  {"micro_batch", settings.micro_batch},
                  {"lr", settings.lr},
                  {"lr_batch", settings.lr_batch},
                  {"lr_scaling", name_of(settings.lr_scaling)},
                  {"peak_lr", settings.schedule.peak},
                  {"warmup_samples", settings.schedule.warmup_samples},
                  {"schedule", name_of(settings.schedule.decay)},
                  {"resumed_from_step", report.resumed_from_step}});
  if (!report.status.empty()) summary.update(results_of(state, report));
  summary["ranks"] = ranks_of(world, settings, report);
  return summary.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace yoke::trainer
