#include "trainer/run/run_state.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "trainer/text.hpp"

namespace yoke {
NLOHMANN_JSON_SERIALIZE_ENUM(Scaling, {{Scaling::linear, "linear"}, {Scaling::sqrt, "sqrt"}, {Scaling::none, "none"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Schedule::Decay, {{Schedule::Decay::cosine, "cosine"},
                                               {Schedule::Decay::step, "step"},
                                               {Schedule::Decay::constant, "constant"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Schedule, start, peak, warmup_samples, total_samples, decay)
NLOHMANN_JSON_SERIALIZE_ENUM(OptimizerKind, {{OptimizerKind::sgd, "sgd"},
                                             {OptimizerKind::adam, "adam"},
                                             {OptimizerKind::adamw, "adamw"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Score, correct, total, loss)

namespace trainer {
NLOHMANN_JSON_SERIALIZE_ENUM(Precision,
                             {{Precision::fp32, "fp32"}, {Precision::bf16, "bf16"}, {Precision::fp16, "fp16"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shape, channels, height, width)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Preprocessing, shape, crop_ratio, mean, std)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelCard, model, classes, preprocessing, data, val_fraction, seed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Augmentation, padded_crop, resized_crop, flip, cutout)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Settings, model, optimizer, momentum, weight_decay, max_gradient_norm,
                                   label_smoothing, nesterov, sync_bn, compress, augment, precision, epochs, seed,
                                   global_batch, micro_batch, lr, lr_batch, lr_scaling, schedule)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunState, flags, card, data_fingerprint, world_size, settings, step, epoch, position,
                                   samples_seen, epoch_loss, epoch_samples, score, scored_step, best_step, best_correct,
                                   skipped_files)

namespace {

using nlohmann::json;

std::string dumped(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

/// The value that a flag had, whether or not it was typed. Empty if only the data's fingerprint can tell.
std::string value_in(const RunState& stored, const std::string& name) {
  if (stored.flags.contains(name)) return stored.flags.at(name);
  if (name == "model") return stored.settings.model;
  if (name == "optimizer") return name_of(stored.settings.optimizer);
  if (name == "seed") return std::to_string(stored.settings.seed);
  if (name == "image-size") return std::to_string(stored.card.preprocessing.shape.height);
  return name == "val-fraction" ? fmt::format("{}", stored.card.val_fraction) : "";
}

}  // namespace

std::string to_text(const ModelCard& card) { return dumped(card); }
std::string to_text(const RunState& state) { return dumped(state); }

ModelCard parse_card(const std::string& text) {
  try {
    const ModelCard card = json::parse(text);
    const auto& [shape, crop_ratio, mean, std] = card.preprocessing;
    const auto within = [](std::int64_t value, std::int64_t most) { return value >= 1 && value <= most; };
    if (within(shape.channels, 4) && within(shape.height, 1 << 16) && within(shape.width, 1 << 16) &&
        crop_ratio > 0.1 && crop_ratio <= 1 && std::ssize(mean) == shape.channels &&
        std::ssize(std) == shape.channels && !card.classes.empty()) {
      return card;
    }
  } catch (const json::exception& error) {
    throw std::invalid_argument(fmt::format("the description of the model is damaged ({})", error.what()));
  }
  throw std::invalid_argument("the description of the model is damaged");
}

RunState parse_state(const std::string& text, const std::string& folder) {
  const auto state = json::parse(text);
  if (state.contains("card")) return state;
  throw std::invalid_argument(folder + " holds a run of another program. Choose another folder with --out");
}

Flags run_flags(Flags flags) {
  std::erase_if(flags, [](const auto& flag) { return on_resume(flag.first) == OnResume::unrelated; });
  for (auto& [name, value] : flags) value = as_text(value);
  return flags;
}

std::filesystem::path folder_for(const Options& options) {
  return options.out.empty() ? RunFolder::default_path(dumped(run_flags(options.flags)))
                             : std::filesystem::path(options.out);
}

Resumption resume_flags(const RunState& stored, const Flags& given, const std::string& folder) {
  Resumption result{overlay(stored.flags, given)};
  for (const auto& [name, value] : run_flags(given)) {
    const auto was = value_in(stored, name);
    if (name == "data" || name == "init" ? was == value : boost::iequals(was, value)) continue;
    if (on_resume(name) == OnResume::refused) {
      throw std::invalid_argument(
          fmt::format("{} holds a run with {}, which cannot go on with --{} {}. Choose another folder with --out",
                      folder, was.empty() ? "no --" + name : fmt::format("--{} {}", name, was), name, value));
    }
    result.changes.push_back(fmt::format("--{} {} (was {})", name, value, was.empty() ? "not given" : was));
    result.new_batch |= name == "batch-per-gpu" || name == "global-batch";
    result.new_rate |= result.new_batch || name.starts_with("lr") || name == "warmup-epochs";
    result.new_precision |= name == "precision";
  }
  return result;
}

}  // namespace trainer
}  // namespace yoke
