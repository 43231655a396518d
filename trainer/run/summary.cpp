#include "trainer/run/summary.hpp"

#include <nlohmann/json.hpp>

namespace yoke::trainer {
namespace {

using Json = nlohmann::ordered_json;

Json settings_of(const RunState& state, const Report& report) {
  const auto& settings = state.settings;
  return {{"data", state.card.data},
          {"classes", state.card.classes},
          {"precision", name_of(settings.precision)},
          {"optimizer", name_of(settings.optimizer)},
          {"seed", settings.seed},
          {"batch_limit", report.batch_limit ? Json(*report.batch_limit) : Json()},
          {"micro_batch", settings.micro_batch},
          {"lr", settings.lr},
          {"lr_batch", settings.lr_batch},
          {"lr_scaling", name_of(settings.lr_scaling)},
          {"warmup_samples", settings.schedule.warmup_samples},
          {"schedule", name_of(settings.schedule.decay)}};
}

Json results_of(const RunState& state, const Report& report) {
  auto skipped = Json::array();
  for (const auto& [path, why] : state.skipped_files) skipped.push_back(path);
  const auto& score = state.score;
  return {{"eval",
           {{"correct", score.correct}, {"total", score.total}, {"loss", score.total > 0 ? Json(score.loss) : Json()}}},
          {"best_step", state.best_step < 0 ? Json() : Json(state.best_step)},
          {"skipped_files", skipped},
          {"replayed_steps", report.replayed_steps}};
}

}  // namespace

Summary summary_of(const std::string& status, const RunState& state, const Report& report) {
  const auto& settings = state.settings;
  Summary summary{.status = status,
                  .folder = report.folder,
                  .model = settings.model,
                  .parameters = report.parameters,
                  .epochs = settings.epochs,
                  .epoch_size = report.epoch_size,
                  .global_batch = settings.global_batch,
                  .peak_rate = settings.schedule.peak,
                  .resumed_from_step = report.resumed_from_step,
                  .steps = state.step,
                  .samples_seen = state.samples_seen,
                  .batches = report.shares.counts()};
  if (state.epoch_samples > 0) summary.train_loss = state.epoch_loss / static_cast<double>(state.epoch_samples);
  auto more = settings_of(state, report);
  if (!status.empty()) more.update(results_of(state, report));
  summary.more = more.dump(-1, ' ', false, Json::error_handler_t::replace);
  return summary;
}

}  // namespace yoke::trainer
