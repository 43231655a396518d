#include "trainer/engine/weights.hpp"

#include <ATen/core/grad_mode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace yoke::trainer {
namespace {

constexpr auto card_key = "yoke";

}  // namespace

Weights read_weights(World& world, const std::string& path) {
  auto file = load_safetensors(world, path);
  Weights weights{path, std::move(file.tensors), {}};
  world.together([&] {
    if (file.metadata.contains(card_key)) weights.card = parse_card(file.metadata[card_key]);
  });
  return weights;
}

std::string encode_weights(const NamedTensors& state, const ModelCard& card) {
  return encode_safetensors({state, {{"format", "pt"}, {card_key, to_text(card)}}});
}

bool load_weights(const Weights& weights, const Network& network, const std::string& model, bool new_classes) {
  const auto refuse = [&](const std::string& why) {
    return std::invalid_argument(fmt::format("{} is not for --model {}: {}", weights.source, model, why));
  };
  auto state = network.state(0);
  const auto heads = network.head_names();
  const auto given_head = weights.tensors.find(heads.front() + ".weight");
  new_classes |=
      given_head == weights.tensors.end() || given_head->second.sizes() != state.at(given_head->first).sizes();
  for (const auto& [name, tensor] : weights.tensors) {
    if (!state.contains(name)) throw refuse("it has " + name + ", which the model lacks");
  }
  const at::NoGradGuard no_grad;
  for (auto& [name, tensor] : state) {
    const bool in_head = std::count(heads.begin(), heads.end(), name.substr(0, name.rfind('.'))) > 0;
    const auto given = weights.tensors.find(name);
    const bool absent = given == weights.tensors.end();
    if ((in_head && new_classes) || name.ends_with(".num_batches_tracked") || (absent && name.starts_with("aux"))) {
      continue;
    }
    if (absent) throw refuse("it lacks " + name);
    if (given->second.sizes() != tensor.sizes()) {
      throw refuse(fmt::format("its {} is {}, and this data needs {}", name, fmt::join(given->second.sizes(), "x"),
                               fmt::join(tensor.sizes(), "x")));
    }
    tensor.copy_(given->second);
  }
  return new_classes;
}

}  // namespace yoke::trainer
