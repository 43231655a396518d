// Setting up a run. Each stage needs the one before it:
//
//     the previous run, whose flags become defaults, or else the weights of --init
//     the model's recipe and the precision
//     the data, which gives the network its input shape and classes, and fine-tuning its defaults
//     the network and its weights
//     on CPUs, whether bf16 is faster for that network
//     the batch size, which is probed with the kernels that suit it, and from it the learning rate
//     for a pipeline, the stages, which the probes have cut
//     the optimizer's state

#include "trainer/tasks/job.hpp"

#include <fmt/format.h>

#include "runtime/torch/device/memory.hpp"
#include "runtime/torch/step/numerics.hpp"
#include "trainer/cli/parallelism.hpp"
#include "trainer/report/data_report.hpp"
#include "trainer/tasks/batch_size.hpp"
#include "trainer/tasks/checkpoint.hpp"
#include "trainer/tasks/data_history.hpp"
#include "trainer/tasks/device.hpp"
#include "trainer/tasks/freezing.hpp"
#include "trainer/tasks/precision.hpp"
#include "trainer/tasks/same_run.hpp"
#include "trainer/tasks/training_data.hpp"
#include "trainer/tasks/weights_source.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {

TrainingJob::TrainingJob(World& joined, Options given)
    : world(joined),
      options(std::move(given)),
      console(world, options.dry_run),
      device(open_device(world, options)),
      checkpointer(world, find_run_folder(world, options, stage_for(options, console)),
                   /*read_only=*/options.dry_run) {
  const auto typed_model = options.model;
  auto previous = load_previous_run(world, checkpointer, options);
  // To raise a limit that is above the device's memory would not help.
  if (options.memory_limit > device_memory_limit()) options.memory_limit = 0;
  NamedTensors stored;
  std::optional<Weights> start;
  if (previous) {
    const OnTheHost on_the_host;
    world.together(
        [&] { stored = decode_safetensors(std::exchange(previous->tensors, {})).tensors; });
    start = Weights{checkpointer.path(), with_prefix(stored, "model."), previous->state.card};
    state = previous->state;
    check_init(*previous);
  } else if (!options.init.empty()) {
    const OnTheHost on_the_host;
    start = read_weights(world, options.init);
    state.init_digest = digest(start->tensors);
  }
  const auto model = previous ? model_of_run(world, state, checkpointer.path(), typed_model)
                              : choose_model(world, options, start ? &*start : nullptr);
  const WeightsOrigin origin{start.has_value(), start ? start->card : std::nullopt,
                             model.program()};
  settle_model(model, previous);
  const bool use_graph = settle_cuda_graph(world, options.cuda_graph) && !is_pipeline() &&
                         !options.parallel.is_async();

  std::optional<DataHistory> history;
  if (previous) {
    history = history_of(previous->state, checkpointer.path(), options.data, options.val_data);
  }
  auto opened = open_training_data(world, options, recipe, state.settings, origin, history,
                                   stage_for(options, console));
  data = std::move(opened.data);
  show_damage(console, data);
  state.card = std::move(opened.card);
  settle_length();
  if (model.file) state.card.program = model.file->copy_name();
  state.data_fingerprint = data.fingerprint;
  if (options.out.empty()) state.data_sample = sample_of_content(world, data);
  bool new_head = false;
  world.together([&] {
    if (previous && previous->state.data_fingerprint != data.fingerprint) {
      throw std::invalid_argument(
          fmt::format("{} holds a run on other data: {} does not have the samples, labels and "
                      "split that {} had. Choose another folder with --out",
                      checkpointer.path().string(), data.path, previous->state.card.data));
    }
    new_head = build_network(model, start, use_graph);
  });
  auto& with_weights = is_pipeline() ? world.host() : world.device();
  for (const auto& parameter : network->parameters.in_order()) broadcast(with_weights, parameter);
  if (precision_is_open_) measure_precision();
  const auto batch_reason = settle_batch(previous);
  if (previous && !options.dry_run) restore(*previous, stored);
  if (model.file && !options.dry_run) keep_copy(*model.file);

  console.show_placement(state.settings.precision);
  console.show_data(data);
  show_data_details(console, data);
  console.say(fmt::format("model  {}, {} parameters{}", state.settings.model,
                          network->parameters.count(),
                          options.freeze.empty() ? "" : " to train; frozen: " + options.freeze));
  if (start && !previous) {
    const auto head = fmt::format(", with a new head for {} classes", data.classes.size());
    console.say("init   " + describe(*start) + (new_head ? head : ""));
  }
  if (model.file || state.settings.fine_tuning != FineTuning::none) {
    console.show_recipe(state.settings, state.card.preprocessing);
  }
  console.show_kernels(state.kernels);
  console.show_arithmetic(state.settings, epoch_size(), batch_reason);
  if (plan_) {
    for (const auto& line : describe(*plan_, *network, world.members())) console.say(line);
  }
  console.say("out    " + checkpointer.path().string());
  if (previous) console.show_resumption(previous->state, previous->flags);
  warn_of_settings();
}

void TrainingJob::settle_length() {
  if (state.settings.fine_tuning != FineTuning::none) {
    recipe = sized_for(recipe, epoch_size(), world.size());
    state.settings.epochs = options.epochs.value_or(recipe.epochs);
  }
  if (!options.patience || !data.eval.empty()) return;
  world.together([] {
    throw std::invalid_argument(
        "--patience needs a validation set; give --val-data, or a --val-fraction above 0");
  });
}

/// A resumed run does not load --init again, but the flag must still name the same weights.
void TrainingJob::check_init(const PreviousRun& previous) {
  if (!previous.flags.new_init_path || started_from(world, previous.state, options.init)) return;
  world.together([&] {
    throw std::invalid_argument(
        fmt::format("{} holds a run with --init {}, which cannot resume with --init {}. Leave out "
                    "--init to resume, or choose another folder with --out",
                    checkpointer.path().string(), previous.state.flags.at("init"), options.init));
  });
}

void TrainingJob::restore(const PreviousRun& previous, const NamedTensors& stored) {
  const bool same_ranks = previous.state.world_size == world.size();
  if (!same_ranks) state.tuned_bucket_bytes = 0;
  restore_training_state(*this, stored, same_ranks && previous.state.cuts == state.cuts);
}

void TrainingJob::warn_of_settings() {
  // Whoever gives --steps knows how many there are.
  const auto few_steps = warning_of_few_steps(state.settings, epoch_size());
  if (few_steps && !options.steps) console.warn(*few_steps);
  const auto small_batch = warning_of_small_batch_norm(state.settings, world.size());
  if (small_batch && network->parameters.statistics().numel() > 0) console.warn(*small_batch);
}

void TrainingJob::keep_copy(const ExportedFile& file) {
  if (file.path == checkpointer.path() / state.card.program) return;
  checkpointer.folder().write(state.card.program, [&] { return file.bytes; });
}

void TrainingJob::settle_model(const ModelChoice& model,
                               const std::optional<PreviousRun>& previous) {
  const auto fine_tuning =
      previous ? previous->state.settings.fine_tuning : fine_tuning_for(options);
  recipe = fine_tuning == FineTuning::all ? for_fine_tuning(model.recipe) : model.recipe;
  // Nesterov's look-ahead makes up for weights that are a round of updates old (Hakimi et al.
  // 2019).
  recipe.nesterov |= options.parallel.is_async() && world.size() > 1;
  options.model = model.name;
  world.together([&] {
    state.settings = basic_settings(options, recipe);
    check_parallelism(options, world.size());
    if (options.parallel.is_async() && world.host().backend() == "nccl") {
      throw std::invalid_argument(
          "--strategy async needs UCX, which cannot connect these ranks; run `yoke doctor`");
    }
  });
  recipe = for_optimizer(recipe, state.settings.optimizer);
  state.settings.fine_tuning = fine_tuning;
  if (previous && !previous->flags.new_precision && options.precision == Precision::automatic) {
    state.settings.precision =
        settle_stored_precision(world, device, previous->state.settings.precision);
  } else {
    state.settings.precision = settle_precision(world, device, options.precision);
    precision_is_open_ = options.precision == Precision::automatic;
  }
  state.flags = run_flags(options.flags);
  state.world_size = world.size();
}

bool TrainingJob::build_network(const ModelChoice& model, std::optional<Weights>& start,
                                bool use_graph) {
  const auto& settings = state.settings;
  step::seed_generator(at::kCPU, Random({static_cast<std::uint64_t>(options.seed)}).next());
  try {
    {
      const OnTheHost on_the_host(is_pipeline());
      network = model.build(state.card.preprocessing.shape, std::ssize(data.classes),
                            {device, is_pipeline()});
    }
    if (!options.freeze.empty()) freeze(*network, options.freeze);
    loader.emplace(world, data, state.card.preprocessing, device, options.seed, is_pipeline());
    chooser.emplace(world, console, *network, *loader,
                    KernelChooser::Request{.mode = options.kernels,
                                           .stored = state.kernels,
                                           .training = true,
                                           .use_graph = use_graph,
                                           .sync_bn = settings.sync_bn,
                                           .augment = settings.augment});
    if (!is_pipeline()) {
      classifier = std::make_unique<Classifier>(world, *network, *loader, settings,
                                                chooser->kernels(), use_graph);
    }
  } catch (const c10::OutOfMemoryError&) {
    throw std::invalid_argument(
        fmt::format("{} does not fit in {} MiB; {}, or use a smaller model. --pipeline splits a "
                    "model over more GPUs",
                    settings.model, device_memory_limit() >> 20, advice_for_more_memory(options)));
  }
  if (!start) return false;
  rename_for(*network, *start);
  const bool new_classes = start->card && start->card->classes != data.classes;
  return load_weights(*start, *network, settings.model, new_classes);
}

void TrainingJob::measure_precision() {
  auto& precision = state.settings.precision;
  if (!is_worth_measuring(device, precision)) return;
  if (is_pipeline()) {
    precision = Precision::fp32;  // No rank can time the whole network.
    return;
  }
  precision = faster_precision(*chooser, data.shape, [&](Precision tried, auto samples) {
    precision = tried;
    return classifier->probe_batch(samples, /*precisely=*/true).value_or(INFINITY);
  });
}

/// Returns why the batch is what it is, if that needs saying.
std::string TrainingJob::settle_batch(const std::optional<PreviousRun>& previous) {
  world.progress("sizing the batch", state.train.step);
  const BatchProbe probe = [&](std::int64_t samples, bool precisely) -> std::optional<double> {
    if (options.dry_run && !options.auto_batch) return 0;
    // Whether a batch fits depends on its kernels. Batches that are only timed keep the last ones.
    if (!precisely) chooser->choose(state.settings.precision, samples);
    return is_pipeline() ? probe_pipeline(samples) : classifier->probe_batch(samples, precisely);
  };
  auto& settings = state.settings;
  auto reason = settle_batch_and_learning_rate(world, settings, options, recipe, epoch_size(),
                                               previous, probe);
  if (!options.dry_run) {
    chooser->choose(settings.precision, settings.micro_batch);
    state.kernels = chooser->choice();
  }
  const bool new_batch = !previous || previous->flags.new_batch;
  const auto too_large = warning_of_large_batch(settings, recipe);
  if (new_batch && too_large) console.warn(*too_large);
  state.cuts = plan_ ? plan_->cuts : pipeline::Cuts();
  if (plan_) {
    stage = std::make_unique<PipelineStage>(world, *network, *loader, settings, chooser->kernels(),
                                            *plan_->placement);
  }
  sharding.emplace(settings.global_batch, world.size(), training::trainer_policy);
  return reason;
}

std::optional<double> TrainingJob::probe_pipeline(std::int64_t micro_batch) {
  plan_ = plan_pipeline(world, *network, *loader, state.settings, chooser->kernels(), micro_batch,
                        state.cuts);
  if (!plan_) return std::nullopt;
  return std::ranges::max(plan_->stages, {}, &pipeline::StageCost::seconds).seconds;
}

training::RunSpec TrainingJob::spec() const {
  const auto& settings = state.settings;
  const auto parameters = network->parameters.count();
  std::string divergence = "Lower --lr, or lengthen --warmup-epochs";
  if (settings.precision == Precision::fp16) divergence += ", or use --precision bf16 or fp32";
  const auto& parallel = settings.parallel;
  std::string balance = parallel.is_plain() ? "--balance" : "";
  if (parallel.is_async()) balance = "--strategy async";
  // The verdict does not advise compression where it is not supported.
  const bool may_compress = !settings.compress && !parallel.adasum && !parallel.is_async();
  return {.model = settings.model,
          .parameters = parameters,
          .peak_learning_rate = settings.schedule.peak,
          .epochs = settings.epochs,
          .epoch_size = epoch_size(),
          .max_steps = options.steps.value_or(INT64_MAX),
          .policy = training::trainer_policy,
          .validation = training::Validation::interruptible,
          .pace = options.pace,
          .workload = {.names = {"--batch-per-gpu", "--compress bf16", balance,
                                 "--checkpoint-every", "--out"},
                       .gradient_bytes = parameters * (settings.compress ? 2 : 4),
                       .compressed = !may_compress,
                       .balanced = options.balance || parallel.is_async()},
          .trace = options.trace,
          .advice = {.more_epochs = is_out_of_patience() ? "raise --patience" : "raise --epochs",
                     .more_steps = "raise --steps",
                     .resume = "run it again with --out",
                     .divergence = divergence}};
}

std::optional<std::int64_t> TrainingJob::batch_limit() const {
  if (options.batch_per_gpu) return std::nullopt;
  return std::min(options.global_batch.value_or(recipe.safe_batch), epoch_size());
}

}  // namespace yoke::trainer
