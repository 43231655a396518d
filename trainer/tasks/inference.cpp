#include "trainer/tasks/inference.hpp"

#include <fmt/format.h>

#include <iostream>

#include "trainer/data/names.hpp"
#include "trainer/report/bad_files.hpp"
#include "trainer/report/csv.hpp"
#include "trainer/report/data_report.hpp"
#include "trainer/tasks/device.hpp"
#include "trainer/tasks/evaluation.hpp"
#include "trainer/tasks/model_choice.hpp"
#include "trainer/tasks/precision.hpp"
#include "trainer/tasks/scoring_data.hpp"
#include "trainer/tasks/training_data.hpp"
#include "trainer/tasks/weights_source.hpp"

namespace yoke::trainer {
namespace {

void check_model_of(const Weights& weights, const Options& options) {
  if (!weights.card && options.model.empty()) {
    throw std::invalid_argument(
        fmt::format("{} does not say which model it is for; add --model", weights.source));
  }
  if (!weights.card || options.model.empty() || options.model == weights.card->model) return;
  // An exported model's file may have been renamed, and its tensors show whether it fits.
  if (is_model_file(options.model) && !weights.card->program.empty()) return;
  throw std::invalid_argument(fmt::format("{} is for --model {}, not {}", weights.source,
                                          weights.card->model, options.model));
}

/// A built-in model takes its number of classes from the weights.
std::int64_t count_classes(Weights& weights, const ModelChoice& model, Shape image) {
  if (model.file) return model.file->program.classes;
  const auto network = model.build(image, 1, {at::kCPU});
  rename_for(*network, weights);
  const auto bias = network->heads.front().tensors.back();
  if (weights.tensors.contains(bias)) return weights.tensors.at(bias).numel();
  throw std::invalid_argument(fmt::format("{} cannot classify as --model {}: it lacks {}",
                                          weights.source, model.name, bias));
}

/// Published weights say neither what they are nor what their classes are called.
ModelCard card_for(Weights& weights, const ModelChoice& model, const Options& options) {
  auto card = weights.card.value_or(ModelCard{model.name, {}, {}, {}});
  card.preprocessing =
      preprocessing_for_files(options, model.recipe, model.recipe.augment.resized_crop,
                              {true, weights.card, model.program()});
  if (weights.card) return card;
  const auto classes = count_classes(weights, model, card.preprocessing.shape);
  for (std::int64_t i = 0; i < classes; ++i) card.classes.push_back(std::to_string(i));
  return card;
}

Precision precision_for(World& world, c10::Device device, const Options& options,
                        const Weights& weights) {
  if (options.precision == Precision::automatic && weights.precision) {
    return settle_stored_precision(world, device, *weights.precision);
  }
  return settle_precision(world, device, options.precision);
}

/// Unless the flag says otherwise, a run's weights get the kernels that they were validated with.
KernelChooser::Request kernel_request(const Options& options, const Weights& weights) {
  KernelChooser::Request request{options.kernels, weights.kernels};
  if (!options.flags.contains("kernels")) request.stored.mode = name_of(options.kernels);
  return request;
}

std::string describe_use(const Weights& weights, const ModelChoice& model, Precision precision) {
  auto line = fmt::format("weights {}, in {}", describe(weights), name_of(precision));
  if (weights.precision.value_or(precision) != precision) {
    line += fmt::format(" (the run was in {})", name_of(*weights.precision));
  }
  const bool has_scale = weights.card || (model.file && !model.file->program.mean.empty());
  if (!has_scale) line += "; they state no preprocessing, so ImageNet's is used";
  return line;
}

/// A sample of arrays has its place among those that are classified.
std::string name_of_sample(const Dataset& data, std::int64_t sample) {
  if (data.files) return data.files->path(sample);
  return fmt::format("{}#{}", data.path, sample - data.eval.front());
}

void predict(const Evaluation& evaluation, const Dataset& data, const ModelCard& card,
             std::int64_t top) {
  top = std::min(top, std::ssize(card.classes));
  std::string rows;
  bool finite = true;
  const auto add = [&](const Samples& samples, const at::Tensor& /*labels*/,
                       const at::Tensor& logits) {
    const auto all = logits.softmax(1).cpu();
    finite = finite && all.isfinite().all().item<bool>();
    // Of equal ones, max() and a stable sort both take the first.
    const auto [probabilities, labels] =
        top == 1 ? all.max(1, /*keepdim=*/true) : all.sort(/*stable=*/true, 1, /*descending=*/true);
    for (std::int64_t i = 0; i < std::ssize(samples); ++i) {
      const auto file = csv_text(as_text(name_of_sample(data, samples[i])));
      for (std::int64_t place = 0; place < top; ++place) {
        const auto label = labels.accessor<std::int64_t, 2>()[i][place];
        rows += fmt::format("{},{},{},{:.6f}\n", file, csv_text(card.classes[label]), label,
                            probabilities.accessor<float, 2>()[i][place]);
      }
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
  // An exported model's file has weights of its own.
  const bool from_model = options.out.empty() && options.init.empty();
  auto weights = from_model ? Weights{options.model, {}} : weights_for_inference(world, options);
  world.together([&] { check_model_of(weights, options); });
  const auto model = choose_model(world, options, &weights);
  ModelCard card;
  std::unique_ptr<Network> network;
  world.together([&] {
    card = card_for(weights, model, options);
    network = model.build(card.preprocessing.shape, std::ssize(card.classes), {device});
    if (from_model) return;
    rename_for(*network, weights);
    if (load_weights(weights, *network, card.model, false)) {
      throw std::invalid_argument(fmt::format("the last layer in {} does not fit its {} classes",
                                              weights.source, card.classes.size()));
    }
  });
  auto precision = precision_for(world, device, options, weights);
  const bool measures = options.precision == Precision::automatic && !weights.precision &&
                        is_worth_measuring(device, precision);
  if (!measures) console.warn(describe_use(weights, model, precision));
  const auto stage = stage_for(options, console);
  auto data =
      options.evaluate
          ? open_for_scoring(world, options, card, weights.source, stage)
          : open_images(world, {options.predict, 0, 0, card.preprocessing, 0, {}, "", stage});
  show_damage(console, data);
  world.together([&] { fit_data(data, card, weights.card.has_value()); });
  show_data_warnings(console, data);

  world.progress(options.evaluate ? "evaluation" : "prediction", 0);
  DataLoader loader(world, data, card.preprocessing, device, 0);
  KernelChooser chooser(world, console, *network, loader, kernel_request(options, weights));
  if (measures) {
    precision = faster_precision(chooser, data.shape, [&](Precision tried, auto samples) {
      return Evaluation{world, *network, loader, chooser.kernels(), samples, tried}.time_a_batch();
    });
    console.warn(describe_use(weights, model, precision));
  }
  const auto batch = options.micro_batch.value_or(options.batch_per_gpu.value_or(default_batch));
  chooser.choose(precision, std::min(batch, std::ssize(data.eval)));
  const Evaluation evaluation{world, *network, loader, chooser.kernels(), batch, precision};
  if (options.evaluate) {
    const auto result = evaluation.score(data.eval, std::ssize(card.classes),
                                         [&] { return world.stop_signal() != 0; });
    world.together([&] {
      if (!result.failure.empty()) throw std::runtime_error(result.failure);
      if (result.interrupted) throw std::runtime_error("stopped on a signal");
      if (result.overflowed) throw std::runtime_error(describe_overflow(precision));
    });
    check_bad_files(world, data, loader.take_bad_files(), console);
    console.say(fmt::format("accuracy {}, loss {:.4f}, on {}",
                            describe(result.score, data.eval.size()), result.score.loss,
                            data.path));
    // Scripts read that one line, so this goes to standard error.
    if (world.rank() == 0 && result.score.total > 0) {
      std::cerr << "score  " + describe(result.classes, card.classes) + '\n';
    }
  } else {
    predict(evaluation, data, card, options.top);
    check_bad_files(world, data, loader.take_bad_files(), console);
  }
}

}  // namespace yoke::trainer
