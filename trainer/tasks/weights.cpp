#include "trainer/tasks/weights.hpp"

#include <ATen/core/grad_mode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.hpp"
#include "trainer/tasks/weight_names.hpp"

namespace yoke::trainer {
namespace {

constexpr auto card_key = "yoke";
constexpr auto step_key = "yoke_step";
constexpr auto precision_key = "yoke_precision";
constexpr auto kernels_key = "yoke_kernels";

std::vector<std::string> names_of(const NamedTensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

bool is_in_head(const Network& network, const std::string& name) {
  return std::ranges::any_of(
      network.heads, [&](const Head& head) { return std::ranges::count(head.tensors, name) > 0; });
}

}  // namespace

std::string describe(const Weights& weights) {
  auto text = weights.source;
  if (weights.step) text += fmt::format(", from step {}", *weights.step);
  for (const auto& note : weights.notes) text += ", " + note;
  return text;
}

std::map<std::string, std::string> weights_metadata(const RunState& state) {
  return {{"format", "pt"},
          {card_key, to_text(state.card)},
          {step_key, std::to_string(state.train.step)},
          {precision_key, name_of(state.settings.precision)},
          {kernels_key, to_text(state.kernels)}};
}

Weights decode_weights(const std::string& source, TensorFile file) {
  Weights weights{source, std::move(file.tensors)};
  if (file.metadata.contains(card_key)) weights.card = parse_card(file.metadata[card_key]);
  weights.step = to_count(file.metadata[step_key]);
  weights.precision = precision_named(file.metadata[precision_key]);
  weights.kernels = parse_kernel_choice(file.metadata[kernels_key]);
  return weights;
}

void rename_for(const Network& network, Weights& weights) {
  Renaming renaming;
  try {
    renaming = match_names(names_of(weights.tensors), names_of(network.parameters.tensors()));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("cannot use {}: {}", weights.source, error.what()));
  }
  NamedTensors renamed;
  for (const auto& [old_name, name] : renaming.names) renamed[name] = weights.tensors.at(old_name);
  weights.tensors = std::move(renamed);
  std::ranges::move(renaming.notes, std::back_inserter(weights.notes));
}

bool load_weights(const Weights& weights, const Network& network, const std::string& model,
                  bool new_classes) {
  const auto refuse = [&](const std::string& why) {
    return std::invalid_argument(
        fmt::format("{} does not fit --model {}: {}", weights.source, model, why));
  };
  auto state = network.parameters.state_dict(0, network.parameters.statistics());
  const auto fits = [&](const std::string& name) {
    return weights.tensors.contains(name) &&
           weights.tensors.at(name).sizes() == state.at(name).sizes();
  };
  const auto& head = network.heads.front().tensors;
  new_classes |= !head.empty() && !fits(head.front());
  for (const auto& [name, tensor] : weights.tensors) {
    if (state.contains(name)) continue;
    throw refuse(fmt::format(
        "it has {}, which the model lacks. The names must be the trainer's or torchvision's, or "
        "for a ResNet also timm's or transformers'",
        name));
  }
  const at::NoGradGuard no_grad;
  for (auto& [name, tensor] : state) {
    const auto given = weights.tensors.find(name);
    const bool absent = given == weights.tensors.end();
    if ((new_classes && is_in_head(network, name)) ||
        (name.ends_with(".num_batches_tracked") && !fits(name)) ||
        (absent && name.starts_with("aux"))) {
      continue;
    }
    if (absent) throw refuse("it lacks " + name);
    if (given->second.sizes() != tensor.sizes()) {
      throw refuse(fmt::format("its {} is {}, and the model needs {} for this data", name,
                               fmt::join(given->second.sizes(), "x"),
                               fmt::join(tensor.sizes(), "x")));
    }
    tensor.copy_(given->second);
  }
  return new_classes;
}

}  // namespace yoke::trainer
