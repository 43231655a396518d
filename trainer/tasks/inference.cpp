#include "trainer/tasks/inference.hpp"

#include <fmt/format.h>

#include <iostream>

#include "trainer/data/names.hpp"
#include "trainer/models/model.hpp"
#include "trainer/report/bad_files.hpp"
#include "trainer/report/csv.hpp"
#include "trainer/report/data_report.hpp"
#include "trainer/tasks/device.hpp"
#include "trainer/tasks/evaluation.hpp"
#include "trainer/tasks/scoring_data.hpp"
#include "trainer/tasks/weights_source.hpp"

namespace yoke::trainer {
namespace {

/// Published weights say neither what they are nor what their classes are called.
ModelCard card_for(Weights& weights, const Options& options) {
  if (weights.card) {
    if (options.model.empty() || options.model == weights.card->model) return *weights.card;
    throw std::invalid_argument(fmt::format("{} is for --model {}, not {}", weights.source,
                                            weights.card->model, options.model));
  }
  if (options.model.empty()) {
    throw std::invalid_argument(
        fmt::format("{} does not say which model it is for; add --model", weights.source));
  }
  const auto& model = find_model(options.model);
  ModelCard card{
      options.model,
      {},
      imagenet_preprocessing(model.recipe.image_size, model.recipe.augment.resized_crop)};
  LayerGraph graph(card.preprocessing.shape);
  model.build(graph, 1);
  rename_for(graph, weights);
  const auto head = graph.head_names().front() + ".bias";
  if (!weights.tensors.contains(head)) {
    throw std::invalid_argument(fmt::format("{} cannot classify as --model {}: it lacks {}",
                                            weights.source, options.model, head));
  }
  for (std::int64_t i = 0; i < weights.tensors.at(head).numel(); ++i) {
    card.classes.push_back(std::to_string(i));
  }
  return card;
}

Precision precision_for(World& world, c10::Device device, const Options& options,
                        const Weights& weights) {
  if (options.precision == Precision::automatic && weights.precision) {
    return settle_stored_precision(world, device, *weights.precision);
  }
  return settle_precision(world, device, options.precision);
}

std::string describe_use(const Weights& weights, Precision precision) {
  auto line = fmt::format("weights {}, in {}", describe(weights), name_of(precision));
  if (weights.precision.value_or(precision) != precision) {
    line += fmt::format(" (the run was in {})", name_of(*weights.precision));
  }
  if (!weights.card) line += "; they state no preprocessing, so ImageNet's is used";
  return line;
}

void predict(const Evaluation& evaluation, const Dataset& data, const ModelCard& card) {
  std::string rows;
  bool finite = true;
  const auto add = [&](const Samples& samples, const at::Tensor& /*labels*/,
                       const at::Tensor& logits) {
    const auto [probabilities, labels] = logits.softmax(1).cpu().max(1);
    finite = finite && probabilities.isfinite().all().item<bool>();
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const auto label = labels.const_data_ptr<std::int64_t>()[i];
      rows += fmt::format("{},{},{},{:.6f}\n", csv_text(as_text(data.files->path(samples[i]))),
                          csv_text(card.classes[label]), label,
                          probabilities.const_data_ptr<float>()[i]);
    }
    return evaluation.world.stop_signal() == 0;
  };
  evaluation.world.together([&] {
    if (!evaluation.for_each(data.eval, add)) throw std::runtime_error("stopped on a signal");
    if (!finite) throw std::runtime_error(describe_overflow(evaluation.precision));
  });
  const auto parts = evaluation.world.gather(rows);
  if (evaluation.world.rank() != 0) return;
  std::cout << "file,class,label,probability\n";
  for (const auto& part : parts) std::cout << part;
}

}  // namespace

void infer(World& world, const Options& options) {
  constexpr std::int64_t default_batch = 64;
  Console console(world, !options.evaluate);
  const auto device = open_device(world, options);
  auto weights = weights_for_inference(world, options);
  ModelCard card;
  std::optional<Network> network;
  world.together([&] {
    card = card_for(weights, options);
    if (options.image_size) {
      card.preprocessing.shape.height = card.preprocessing.shape.width = *options.image_size;
    }
    LayerGraph graph(card.preprocessing.shape);
    find_model(card.model).build(graph, std::ssize(card.classes));
    rename_for(graph, weights);
    if (load_weights(weights, network.emplace(std::move(graph), device), card.model, false)) {
      throw std::invalid_argument(fmt::format("the last layer in {} does not fit its {} classes",
                                              weights.source, card.classes.size()));
    }
  });
  const auto precision = precision_for(world, device, options, weights);
  console.warn(describe_use(weights, precision));
  auto data = options.evaluate ? open_for_scoring(world, options, card, weights.source)
                               : open_images(world, {options.predict, 0, 0, card.preprocessing, 0});
  show_data_warnings(console, data);
  world.together([&] { fit_data(data, card, weights.card.has_value()); });

  world.progress(options.evaluate ? "evaluation" : "prediction", 0);
  DataLoader loader(world, data, card.preprocessing, device, 0);
  const Evaluation evaluation{
      world, *network, loader,
      options.micro_batch.value_or(options.batch_per_gpu.value_or(default_batch)), precision};
  if (options.evaluate) {
    const auto result = evaluation.score(data.eval, [&] { return world.stop_signal() != 0; });
    world.together([&] {
      if (!result.failure.empty()) throw std::runtime_error(result.failure);
      if (result.interrupted) throw std::runtime_error("stopped on a signal");
      if (result.overflowed) throw std::runtime_error(describe_overflow(precision));
    });
    check_bad_files(world, data, loader.take_bad_files(), console);
    console.say(fmt::format("accuracy {}, loss {:.4f}, on {}",
                            describe(result.score, data.eval.size()), result.score.loss,
                            data.path));
  } else {
    predict(evaluation, data, card);
    check_bad_files(world, data, loader.take_bad_files(), console);
  }
}

}  // namespace yoke::trainer
