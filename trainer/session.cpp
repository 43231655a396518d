#include "trainer/session.hpp"

#include <ATen/Context.h>
#include <fmt/format.h>

#include <cmath>

#include "trainer/engine/precision.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

/// Collective.
bool settle_graph(World& world, c10::Device device, std::optional<bool> wanted) {
  const bool possible = device.is_cuda() && world.device().backend() == "nccl";
  world.together([&] {
    if (possible || !wanted.value_or(false)) return;
    throw std::invalid_argument(fmt::format("--cuda-graph on needs a GPU for each rank, and these ranks {}; use auto",
                                            device.is_cuda() ? "sum through the host" : "compute on CPUs"));
  });
  return possible && wanted.value_or(true);
}

}  // namespace

c10::Device open_device(World& world, const Options& options) {
  c10::Device device = c10::DeviceType::CPU;
  world.together([&] {
    device = prepare_device(world, options.memory_limit);
    leave_default_stream(device);
    at::globalContext().setBenchmarkCuDNN(true);
  });
  return device;
}

Session::Session(World& joined, Options given)
    : world(joined),
      options(std::move(given)),
      console(world, options.dry_run),
      device(open_device(world, options)),
      folder(world, folder_for(options), options.dry_run) {
  const auto past = recall();
  std::optional<Weights> start;
  if (past) {
    start = Weights{folder.path(), with_prefix(past->tensors, "model."), past->state.card};
    state = past->state;
  } else if (!options.init.empty()) {
    start = read_weights(world, options.init);
  }
  if (options.model.empty() && start && start->card) options.model = start->card->model;

  const Model* model = nullptr;
  world.together([&] {
    model = &find_model(model_name(options));
    state.settings = basic_settings(options, model->recipe);
  });
  const bool keep_precision = past && !past->flags.new_precision && past->state.settings.precision != Precision::bf16;
  state.settings.precision =
      settle_precision(world, device, keep_precision ? past->state.settings.precision : options.precision);
  state.flags = run_flags(options.flags);
  state.world_size = world.size();
  const bool use_graph = settle_graph(world, device, options.cuda_graph);

  open_data(*model, start ? start->card : std::nullopt, start.has_value());
  world.together([&] {
    if (past && past->state.data_fingerprint != data.fingerprint) {
      throw std::invalid_argument(
          fmt::format("{} holds a run on other data: {} does not have the samples, labels and split that {} had. "
                      "Choose another folder with --out",
                      folder.path().string(), data.path, past->state.card.data));
    }
    build_network(*model, start, use_graph);
  });
  for (const auto& parameter : network->parameters_in_order()) broadcast(world.device(), parameter);
  if (past) restore(*past);
  report.folder = folder.path();
  report.epoch_size = std::ssize(data.train);
  report.safe_batch = model->recipe.safe_batch;
  if (!options.batch_per_gpu) report.batch_limit = options.global_batch.value_or(report.safe_batch);
  const auto batch_reason = size_batch_and_rate(model->recipe, past);
  report.shares = Shares(state.settings.global_batch, world.size());
  introduce(batch_reason, past);
}

std::optional<Session::Past> Session::recall() {
  const auto checkpoint = folder.load();
  if (!checkpoint) {
    const bool trained = !options.dry_run && folder.holds(RunFolder::model_file);
    world.together([&] {
      if (!trained) return;
      throw std::invalid_argument(
          fmt::format("{0} holds a trained model and no checkpoint to go on from. Choose another folder with --out; to "
                      "start from its weights, add --init {0}/{1}",
                      folder.path().string(), RunFolder::model_file));
    });
    return std::nullopt;
  }
  Past past;
  world.together([&] {
    past.state = parse_state(checkpoint->state, folder.path());
    past.flags = resume_flags(past.state, options.flags, folder.path());
    past.tensors = decode_safetensors(checkpoint->tensors).tensors;
    const bool new_path = options.flags.contains("data");
    options = interpret(past.flags.flags);
    // The path as it was typed may be relative to another folder.
    if (!new_path) options.data = past.state.card.data;
  });
  report.resumed_from_step = past.state.step;
  return past;
}

void Session::open_data(const Model& model, const std::optional<ModelCard>& inherited, bool published) {
  const auto& recipe = model.recipe;
  auto for_files = inherited ? inherited->preprocessing
                             : imagenet_preprocessing(recipe.image_size, state.settings.augment.resized_crop);
  if (options.image_size) for_files.shape.height = for_files.shape.width = *options.image_size;
  const double val_fraction = options.val_fraction.value_or(DataRequest().val_fraction);
  data = open_dataset(world, {options.data, val_fraction, options.seed, for_files, options.cache_bytes});

  auto preprocessing = for_files;
  if (!data.files) {
    preprocessing = measure_preprocessing(data, recipe.colour_only || (inherited && for_files.shape.channels == 3));
    // Weights go with the scale of the pixels that they were trained on.
    if ((inherited || (published && recipe.colour_only)) && preprocessing.shape.channels == for_files.shape.channels) {
      std::tie(preprocessing.mean, preprocessing.std) = std::tie(for_files.mean, for_files.std);
    }
  }
  world.together([&] {
    if (data.classes.size() < 2) {
      throw std::invalid_argument(fmt::format("{} has only the class '{}'; give the folder above the classes",
                                              data.path, data.classes.front()));
    }
    if (!data.files && options.image_size.value_or(data.shape.height) != data.shape.height) {
      throw std::invalid_argument(fmt::format("--image-size is for image folders; {} data keeps its size of {}x{}",
                                              data.kind, data.shape.height, data.shape.width));
    }
  });
  const auto path =
      data.kind == "synthetic" ? data.path : std::filesystem::absolute(data.path).lexically_normal().string();
  state.card = {state.settings.model, data.classes, preprocessing, path, val_fraction, options.seed};
  state.data_fingerprint = data.fingerprint;
}

void Session::build_network(const Model& model, const std::optional<Weights>& start, bool use_graph) {
  Graph graph(state.card.preprocessing.shape);
  model.build(graph, std::ssize(data.classes));
  auto generator = at::globalContext().defaultGenerator(at::kCPU);
  generator.set_current_seed(Random({static_cast<std::uint64_t>(options.seed)}).next());
  try {
    network = std::make_unique<Network>(std::move(graph), device);
    feeder = std::make_unique<Feeder>(world, data, state.card.preprocessing, device, options.seed);
    learner = std::make_unique<Learner>(world, *network, *feeder, state.settings, device, use_graph);
  } catch (const c10::OutOfMemoryError&) {
    throw std::invalid_argument(
        fmt::format("{} does not fit in {} MiB; raise --gpu-memory-limit, or use a smaller model", state.settings.model,
                    device_memory_limit() >> 20));
  }
  for (const auto& parameter : network->parameters_in_order()) report.parameters += parameter.numel();
  if (start &&
      load_weights(*start, *network, state.settings.model, start->card && start->card->classes != data.classes)) {
    console.say(fmt::format("init   {}, with a new head for {} classes", start->source, data.classes.size()));
  }
}

void Session::restore(const Past& past) {
  const auto stored = with_prefix(past.tensors, "optimizer.");
  for (const auto& [name, tensor] : learner->optimizer().state()) {
    if (stored.contains(name)) tensor.copy_(stored.at(name));
  }
  // On another number of ranks, each starts from the common ones.
  if (past.state.world_size == world.size()) {
    network->statistics().copy_(past.tensors.at("rank_statistics")[world.rank()]);
  }
}

std::optional<double> Session::rehearse_together(std::int64_t samples, bool precisely) {
  double seconds = learner->rehearse(samples, precisely).value_or(INFINITY);
  world.host().all_reduce({&seconds, 1, DataType::float64}, Reduction::max, nullptr);
  return std::isfinite(seconds) ? std::optional(seconds) : std::nullopt;
}

/// Returns why the batch is what it is, if that needs saying.
std::string Session::size_batch_and_rate(const Recipe& recipe, const std::optional<Past>& past) {
  world.progress("sizing the batch", state.step);
  const Rehearsal rehearse = [&](std::int64_t samples, bool precisely) {
    return options.dry_run && !options.auto_batch ? 0 : rehearse_together(samples, precisely);
  };
  auto& settings = state.settings;
  const auto samples = std::ssize(data.train);
  const bool keep_batch = past && !past->flags.new_batch;
  BatchChoice batch;
  try {
    batch = keep_batch ? BatchChoice{past->state.settings.global_batch, {}}
                       : choose_global_batch(options, recipe, world.size(), samples, rehearse);
    settings.global_batch = batch.global;
    const bool keep_pieces = keep_batch && past->state.world_size == world.size() && !settings.sync_bn;
    settings.micro_batch =
        choose_micro_batch(options, share(std::min(batch.global, samples), 0, world.size()).count,
                           keep_pieces ? std::optional(past->state.settings.micro_batch) : std::nullopt, rehearse);
    if (options.balance) settings.micro_batch = room_to_balance(options, settings, world.size(), rehearse);
  } catch (const std::invalid_argument& error) {
    world.together([&] { throw std::invalid_argument(error); });  // the ranks agree on every rehearsal, so all are here
  }
  choose_rate(settings, options, recipe, samples);
  if (past && !past->flags.new_rate) {
    const auto& old = past->state.settings;
    std::tie(settings.lr, settings.lr_batch, settings.lr_scaling) = std::tie(old.lr, old.lr_batch, old.lr_scaling);
    if (!options.clip) settings.max_gradient_norm = old.max_gradient_norm;
    settings.schedule = {old.schedule.start, old.schedule.peak, old.schedule.warmup_samples,
                         settings.schedule.total_samples, settings.schedule.decay};
  }
  if (!keep_batch && batch.global > recipe.safe_batch) {
    console.warn(fmt::format("warning: a global batch of {} is past {}'s safe limit of {}, and may cost accuracy",
                             batch.global, settings.model, recipe.safe_batch));
  }
  return batch.reason;
}

void Session::introduce(const std::string& batch_reason, const std::optional<Past>& past) {
  const auto& settings = state.settings;
  console.show_placement(world, fmt::format("{} over {}, in {}", device.is_cuda() ? "GPUs" : "CPUs",
                                            world.device().backend(), name_of(settings.precision)));
  console.say(fmt::format("data   {} ({}): {} to train, {} to validate, {}x{}x{}, {} classes", data.path, data.kind,
                          data.train.size(), data.eval.size(), data.shape.channels, data.shape.height, data.shape.width,
                          data.classes.size()));
  console.say(fmt::format("model  {}, {} parameters", settings.model, report.parameters));
  console.show_arithmetic(settings, world.size(), std::ssize(data.train), batch_reason);
  console.say("out    " + report.folder);
  if (!past) return;
  console.say(fmt::format("resume from step {}", state.step));
  if (past->state.world_size != world.size() && !past->flags.new_batch) {
    console.say(fmt::format("       on {} ranks, not {}: the stored global batch of {}{} kept", world.size(),
                            past->state.world_size, settings.global_batch,
                            past->flags.new_rate ? " is" : " and its rate are"));
  }
  for (const auto& change : past->flags.changes) console.say("       now " + change);
}

}  // namespace yoke::trainer
