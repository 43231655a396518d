#include "trainer/report/summary.hpp"

#include "base/json.hpp"

namespace yoke::trainer {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson settings_of(const RunState& state, std::optional<std::int64_t> batch_limit) {
  const auto& settings = state.settings;
  return {{"data", state.card.data},
          {"classes", state.card.classes},
          {"precision", name_of(settings.precision)},
          {"optimizer", name_of(settings.optimizer)},
          {"seed", settings.seed},
          {"batch_limit", batch_limit ? OrderedJson(*batch_limit) : OrderedJson()},
          {"micro_batch", settings.micro_batch},
          {"lr", settings.lr},
          {"lr_batch", settings.lr_batch},
          {"lr_scaling", name_of(settings.lr_scaling)},
          {"warmup_samples", settings.schedule.warmup_samples},
          {"schedule", name_of(settings.schedule.decay)},
          {"class_weights", settings.balanced_classes ? "balanced" : "none"},
          {"strategy", name_of(settings.parallel.strategy)},
          {"sync_every", settings.parallel.sync_every},
          {"reduce", settings.parallel.adasum ? "adasum" : "sum"},
          {"pipeline_stages", settings.parallel.stages},
          {"flags", state.flags}};
}

OrderedJson score_of(const RunState& state) {
  const auto& score = state.score;
  const auto& [top5, correct, total, mistakes] = state.class_scores;
  const auto mean = state.class_scores.mean_accuracy();
  auto per_class = OrderedJson::array();
  for (std::size_t i = 0; i < total.size(); ++i) {
    per_class.push_back(
        {{"class", state.card.classes.at(i)}, {"correct", correct.at(i)}, {"total", total[i]}});
  }
  return {{"correct", score.correct},
          {"total", score.total},
          {"loss", score.total > 0 ? OrderedJson(score.loss) : OrderedJson()},
          {"top5", mean ? OrderedJson(top5) : OrderedJson()},
          {"mean_class_accuracy", mean ? OrderedJson(*mean) : OrderedJson()},
          {"per_class", per_class},
          {"mistakes", mistakes}};
}

OrderedJson results_of(const RunState& state, std::int64_t replayed_steps) {
  auto skipped = OrderedJson::array();
  for (const auto& [path, why] : state.skipped_files) skipped.push_back(path);
  const auto noise = state.noise.samples();
  const auto bucket = state.tuned_bucket_bytes;
  return {{"eval", score_of(state)},
          {"staleness", {{"mean", state.staleness.mean()}, {"max", state.staleness.max}}},
          {"gradient_noise_scale", noise ? OrderedJson(*noise) : OrderedJson()},
          {"tuned_bucket_bytes", bucket > 0 ? OrderedJson(bucket) : OrderedJson()},
          {"best_step", state.best_step < 0 ? OrderedJson() : OrderedJson(state.best_step)},
          {"skipped_files", skipped},
          {"replayed_steps", replayed_steps},
          {"kernels",
           {{"fused", state.kernels.fused_layers}, {"library", state.kernels.library_layers}}}};
}

}  // namespace

std::string summary_keys(const RunState& state, std::optional<std::int64_t> batch_limit,
                         std::optional<std::int64_t> replayed_steps) {
  auto keys = settings_of(state, batch_limit);
  if (replayed_steps) keys.update(results_of(state, *replayed_steps));
  return dumped(keys);
}

}  // namespace yoke::trainer
