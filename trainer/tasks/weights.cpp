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
          {precision_key, name_of(state.settings.precision)}};
}

Weights decode_weights(const std::string& source, TensorFile file) {
  Weights weights{source, std::move(file.tensors)};
  if (file.metadata.contains(card_key)) weights.card = parse_card(file.metadata[card_key]);
  weights.step = to_count(file.metadata[step_key]);
  weights.precision = precision_named(file.metadata[precision_key]);
  return weights;
}

void rename_for(const LayerGraph& graph, Weights& weights) {
  std::vector<std::string> stored;
  for (const auto& [name, tensor] : weights.tensors) stored.push_back(name);
  Renaming renaming;
  try {
    renaming = match_names(stored, graph);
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
  const auto heads = network.graph.head_names();
  const auto given_head = weights.tensors.find(heads.front() + ".weight");
  new_classes |= given_head == weights.tensors.end() ||
                 given_head->second.sizes() != state.at(given_head->first).sizes();
  for (const auto& [name, tensor] : weights.tensors) {
    if (state.contains(name)) continue;
    throw refuse(fmt::format(
        "it has {}, which the model lacks. The names must be the trainer's or torchvision's, or "
        "for a ResNet also timm's or transformers'",
        name));
  }
  const at::NoGradGuard no_grad;
  for (auto& [name, tensor] : state) {
    const bool in_head =
        std::count(heads.begin(), heads.end(), name.substr(0, name.rfind('.'))) > 0;
    const auto given = weights.tensors.find(name);
    const bool absent = given == weights.tensors.end();
    if ((in_head && new_classes) || name.ends_with(".num_batches_tracked") ||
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
