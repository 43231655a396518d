#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "trainer/engine/evaluation.hpp"
#include "trainer/engine/precision.hpp"
#include "trainer/run/bad_files.hpp"
#include "trainer/run/csv.hpp"
#include "trainer/session.hpp"
#include "trainer/text.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// A run's model; or its newest checkpoint, if it was killed before it wrote one.
Weights find_weights(World& world, const Options& options) {
  if (options.out.empty()) return read_weights(world, options.init);
  RunFolder folder(world, options.out, /*read_only=*/true);
  if (folder.holds(RunFolder::model_file)) return read_weights(world, folder.path() / RunFolder::model_file);
  if (const auto checkpoint = folder.load()) {
    Weights weights{options.out, with_prefix(decode_safetensors(checkpoint->tensors).tensors, "model."), {}};
    world.together([&] { weights.card = parse_state(checkpoint->state, options.out).card; });
    return weights;
  }
  world.together([&] {
    if (options.init.empty()) {
      throw std::invalid_argument(fmt::format("{} holds no {} and no checkpoint", options.out, RunFolder::model_file));
    }
  });
  return read_weights(world, options.init);
}

/// Published weights say neither what they are nor what their classes are called.
ModelCard card_for(const Weights& weights, const Options& options) {
  if (weights.card) {
    if (options.model.empty() || options.model == weights.card->model) return *weights.card;
    throw std::invalid_argument(
        fmt::format("{} is for --model {}, not {}", weights.source, weights.card->model, options.model));
  }
  if (options.model.empty()) {
    throw std::invalid_argument(fmt::format("{} does not say which model it is for; add --model", weights.source));
  }
  const auto& model = find_model(options.model);
  ModelCard card{options.model, {}, imagenet_preprocessing(model.recipe.image_size, model.recipe.augment.resized_crop)};
  Graph graph(card.preprocessing.shape);
  model.build(graph, 1);
  const auto head = graph.layers()[graph.outputs().front().layer].name + ".bias";
  if (!weights.tensors.contains(head)) {
    throw std::invalid_argument(
        fmt::format("{} is not for --model {}: it lacks {}", weights.source, options.model, head));
  }
  for (std::int64_t i = 0; i < weights.tensors.at(head).numel(); ++i) card.classes.push_back(std::to_string(i));
  return card;
}

/// The run's own data keeps its split. Of other data with no validation set, all is scored.
Dataset open_for_scoring(World& world, const Options& options, const ModelCard& card) {
  std::error_code error;
  const bool own = options.data.empty() || options.data == card.data || fs::equivalent(options.data, card.data, error);
  return open_dataset(world, {own ? card.data : options.data,
                              options.val_fraction.value_or(own && card.val_fraction > 0 ? card.val_fraction : 1),
                              card.seed, card.preprocessing, 0});
}

/// Gives the data's labels the model's numbering.
void fit_data(Dataset& data, const ModelCard& card, bool named_classes) {
  const auto& shape = card.preprocessing.shape;
  if (data.shape != shape && (data.shape != Shape{1, shape.height, shape.width} || shape.channels != 3)) {
    throw std::invalid_argument(fmt::format("the model takes images of {}x{}x{}, and {} has {}x{}x{}", shape.channels,
                                            shape.height, shape.width, data.path, data.shape.channels,
                                            data.shape.height, data.shape.width));
  }
  std::vector<std::int32_t> numbers;
  for (const auto& name : data.classes) {
    const auto by_order = !named_classes && data.classes.size() == card.classes.size();
    const auto found = by_order ? card.classes.begin() + std::ssize(numbers)
                                : std::find(card.classes.begin(), card.classes.end(), name);
    if (found == card.classes.end()) {
      throw std::invalid_argument(fmt::format("{} has the class '{}', which the model does not know", data.path, name));
    }
    numbers.push_back(static_cast<std::int32_t>(found - card.classes.begin()));
  }
  for (auto& label : data.labels) label = numbers.empty() ? 0 : numbers[label];
}

void predict(const Evaluation& evaluation, const Dataset& data, const ModelCard& card) {
  std::string rows;
  const bool whole = evaluation.for_each(data.eval, [&](const Batch& batch, const at::Tensor& logits) {
    const auto [probabilities, labels] = logits.softmax(1).cpu().max(1);
    for (std::size_t i = 0; i < batch.samples.size(); ++i) {
      const auto label = labels.const_data_ptr<std::int64_t>()[i];
      rows += fmt::format("{},{},{},{:.6f}\n", csv_text(as_text(data.files->path(batch.samples[i]))),
                          csv_text(card.classes[label]), label, probabilities.const_data_ptr<float>()[i]);
    }
    return evaluation.world.stop_signal() == 0;
  });
  evaluation.world.together([&] {
    if (!whole) throw std::runtime_error("stopped on a signal");
  });
  const auto parts = evaluation.world.gather(rows);
  evaluation.world.together([&] {
    if (evaluation.world.rank() != 0) return;
    std::cout << "file,class,label,probability\n";
    for (const auto& part : parts) std::cout << part;
    if (!std::cout.flush()) throw std::runtime_error("cannot write the predictions");
  });
}

}  // namespace

int infer(World& world, const Options& options) {
  constexpr std::int64_t default_batch = 64;
  Console console(world, !options.evaluate);
  const auto device = open_device(world, options);
  const auto weights = find_weights(world, options);
  ModelCard card;
  std::optional<Network> network;
  world.together([&] {
    card = card_for(weights, options);
    if (options.image_size) card.preprocessing.shape.height = card.preprocessing.shape.width = *options.image_size;
    Graph graph(card.preprocessing.shape);
    find_model(card.model).build(graph, std::ssize(card.classes));
    if (load_weights(weights, network.emplace(std::move(graph), device), card.model, false)) {
      throw std::invalid_argument(
          fmt::format("the last layer in {} does not fit its {} classes", weights.source, card.classes.size()));
    }
  });
  auto data = options.evaluate ? open_for_scoring(world, options, card)
                               : open_images(world, {options.predict, 0, 0, card.preprocessing, 0});
  world.together([&] { fit_data(data, card, weights.card.has_value()); });

  world.progress(options.evaluate ? "evaluation" : "prediction", 0);
  Feeder feeder(world, data, card.preprocessing, device, 0);
  const Evaluation evaluation{world, *network, feeder,
                              options.micro_batch.value_or(options.batch_per_gpu.value_or(default_batch)),
                              settle_precision(world, device, options.precision)};
  if (options.evaluate) {
    const auto score = evaluation.score(data.eval, [&] { return world.stop_signal() != 0; });
    world.together([&] {
      if (!score) throw std::runtime_error("stopped on a signal");
    });
    console.say(fmt::format("accuracy {}, loss {:.4f}, on {}", describe(score.value_or(Score{})),
                            score.value_or(Score{}).loss, data.path));
  } else {
    predict(evaluation, data, card);
  }
  std::map<std::string, std::string> skipped;
  share_bad_files(world, feeder.take_bad_files(), skipped, console);
  world.together([&] { check_bad_share(skipped.size(), data.eval.size()); });
  return 0;
}

}  // namespace yoke::trainer
