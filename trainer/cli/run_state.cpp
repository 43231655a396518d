#include "trainer/cli/run_state.hpp"

#include <fmt/format.h>

#include "runtime/training/stored_train_state.hpp"

namespace yoke {

NLOHMANN_JSON_SERIALIZE_ENUM(Scaling, {{Scaling::linear, "linear"},
                                       {Scaling::sqrt, "sqrt"},
                                       {Scaling::none, "none"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Schedule::Decay, {{Schedule::Decay::cosine, "cosine"},
                                               {Schedule::Decay::step, "step"},
                                               {Schedule::Decay::constant, "constant"}})
NLOHMANN_JSON_SERIALIZE_ENUM(OptimizerKind, {{OptimizerKind::sgd, "sgd"},
                                             {OptimizerKind::adam, "adam"},
                                             {OptimizerKind::adamw, "adamw"},
                                             {OptimizerKind::muon, "muon"},
                                             {OptimizerKind::lars, "lars"}})
YOKE_STORED_MEMBERS(Schedule, start, peak, warmup_samples, total_samples, decay)
YOKE_STORED_MEMBERS(Score, correct, total, loss)

namespace trainer {

NLOHMANN_JSON_SERIALIZE_ENUM(Precision, {{Precision::fp32, "fp32"},
                                         {Precision::bf16, "bf16"},
                                         {Precision::fp16, "fp16"}})
NLOHMANN_JSON_SERIALIZE_ENUM(FineTuning, {{FineTuning::none, "none"},
                                          {FineTuning::sizes, "sizes"},
                                          {FineTuning::all, "all"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Strategy, {{Strategy::allreduce, "allreduce"},
                                        {Strategy::local, "local"},
                                        {Strategy::async, "async"}})
YOKE_STORED_MEMBERS(Parallelism, strategy, sync_every, max_staleness, adasum, stages)
YOKE_STORED_MEMBERS(Staleness, updates, sum, max)
YOKE_STORED_MEMBERS(NoiseScale, fewest_steps, fewest_samples)
YOKE_STORED_MEMBERS(ClassScores, top5, correct, total, mistakes)
YOKE_STORED_MEMBERS(Shape, channels, height, width)
YOKE_STORED_MEMBERS(Preprocessing, shape, crop_ratio, mean, std)
YOKE_STORED_MEMBERS(ModelCard, model, classes, preprocessing, data, val_fraction, seed, program,
                    val_data, of_files)
YOKE_STORED_MEMBERS(Augmentation, padded_crop, resized_crop, flip, cutout, jitter, mixup, cutmix)
YOKE_STORED_MEMBERS(Settings, model, optimizer, momentum, weight_decay, max_gradient_norm,
                    label_smoothing, nesterov, sync_bn, compress, augment, precision, epochs, seed,
                    global_batch, micro_batch, lr, lr_batch, lr_scaling, schedule, fine_tuning,
                    balanced_classes, ema, parallel)
YOKE_STORED_MEMBERS(KernelChoice, mode, target, fused, fused_layers, library_layers)
YOKE_STORED_MEMBERS(RunState, flags, card, data_fingerprint, data_sample, init_digest, world_size,
                    settings, kernels, score, class_scores, epochs_since_best, scored_step,
                    best_step, best_correct, skipped_files, tuned_bucket_bytes, cuts, staleness,
                    noise)

namespace {

bool is_usable(const ModelCard& card) {
  const auto& [shape, crop_ratio, mean, std] = card.preprocessing;
  const auto within = [](std::int64_t value, std::int64_t most) {
    return value >= 1 && value <= most;
  };
  const bool has_shape =
      within(shape.channels, 4) && within(shape.height, 1 << 16) && within(shape.width, 1 << 16);
  const bool has_scale = std::ssize(mean) == shape.channels && std::ssize(std) == shape.channels;
  const bool has_crop = crop_ratio > 0.1 && crop_ratio <= 1;
  return has_shape && has_scale && has_crop && !card.model.empty() && !card.classes.empty();
}

}  // namespace

std::string to_text(const ModelCard& card) { return dumped(nlohmann::json(card)); }

ModelCard parse_card(const std::string& text) {
  ModelCard card;
  try {
    card = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    throw std::invalid_argument(
        fmt::format("the description of the model is damaged ({})", error.what()));
  }
  if (!is_usable(card)) throw std::invalid_argument("the description of the model is damaged");
  return card;
}

std::string to_text(const KernelChoice& choice) { return dumped(nlohmann::json(choice)); }

KernelChoice parse_kernel_choice(const std::string& text) {
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

std::string to_text(const RunState& state) {
  nlohmann::json object = state;
  object.update(nlohmann::json(state.train));
  object["epoch_loss"] = state.train.loss_sum;
  object["epoch_samples"] = state.train.loss_weight;
  return dumped(object);
}

RunState parse_state(const std::string& text, const std::string& folder) {
  const auto object = nlohmann::json::parse(text);
  if (!object.contains("card")) {
    throw std::invalid_argument(
        folder + " holds a run of another program. Choose another folder with --out");
  }
  RunState state = object;
  state.train = object;
  state.train.loss_sum = object.value("epoch_loss", 0.0);
  state.train.loss_weight = object.value("epoch_samples", std::int64_t{0});
  state.train.loss_epoch = state.train.epoch;
  return state;
}

}  // namespace trainer
}  // namespace yoke
