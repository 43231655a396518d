#include "trainer/run/summary.hpp"

#include <nlohmann/json.hpp>

namespace yoke::trainer {
namespace {

using Json = nlohmann::ordered_json;

Json ranks_of(const World& world, const Settings& settings, const Report& report) {
  auto ranks = Json::array();
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto& member = world.members()[rank];
    ranks.push_back({{"rank", rank},
                     {"host", member.host},
                     {"gpu", member.gpu.empty() ? Json() : Json(member.gpu)},
                     {"cpus", member.cpus},
                     {"batch", share(settings.global_batch, rank, world.size()).count}});
    if (!report.digests.empty()) ranks.back()["weights_digest"] = report.digests[rank];
  }
  return ranks;
}

Json results_of(const RunState& state, const Report& report) {
  auto skipped = Json::array();
  for (const auto& [path, why] : state.skipped_files) skipped.push_back(path);
  const auto& score = state.score;
  return {{"steps", state.step},
          {"samples_seen", state.samples_seen},
          {"train_loss",
           state.epoch_samples > 0 ? Json(state.epoch_loss / static_cast<double>(state.epoch_samples)) : Json()},
          {"eval",
           {{"correct", score.correct}, {"total", score.total}, {"loss", score.total > 0 ? Json(score.loss) : Json()}}},
          {"best_step", state.best_step < 0 ? Json() : Json(state.best_step)},
          {"images_per_second", report.images_per_second},
          {"skipped_files", skipped},
          {"stragglers", report.stragglers}};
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
                  {"seed", settings.seed},
                  {"global_batch", settings.global_batch},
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
