#include "runtime/torch/data_parallel/start_up.hpp"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "base/text.hpp"
#include "runtime/training/run_spec.hpp"

namespace yoke::data_parallel {
namespace {

void check_options(const DataParallelOptions& options) {
  const auto check = [](bool holds, const char* name, auto value, const char* takes) {
    if (holds) return;
    throw std::invalid_argument(
        fmt::format("DataParallel's .{} takes {}, not {}", name, takes, value));
  };
  const double warmup = options.warmup_epochs.value_or(0);
  check(options.samples > 0, "samples", options.samples, "the size of the data");
  check(options.batch > 0, "batch", options.batch, "the batch on one GPU");
  check(options.epochs > 0, "epochs", options.epochs, "a number from 1 up");
  check(options.global_batch >= 0, "global_batch", options.global_batch,
        "a number of samples, or 0");
  check(warmup >= 0, "warmup_epochs", warmup, "a number from 0 up");
  check(options.checkpoint_steps >= 0, "checkpoint_steps", options.checkpoint_steps,
        "a number of steps, or 0");
}

/// Returns the options that shape the batches and the learning rate. A checkpoint stores them.
Listing list_settings(const DataParallelOptions& options) {
  constexpr std::array scalings{"linear", "sqrt", "none"};
  constexpr auto unset = "the default";
  return {
      {".batch", std::to_string(options.batch)},
      {".global_batch", options.global_batch > 0 ? std::to_string(options.global_batch) : unset},
      {".scaling",
       options.scaling ? scalings.at(static_cast<std::size_t>(*options.scaling)) : unset},
      {".warmup_epochs", options.warmup_epochs ? fmt::to_string(*options.warmup_epochs) : unset},
      {".shuffle", fmt::to_string(options.shuffle)},
      {".drop_last", fmt::to_string(options.drop_last)}};
}

/// Returns all the options that the ranks must agree on.
Listing list_options(const DataParallelOptions& options) {
  auto listing = list_settings(options);
  listing.insert(listing.end(), {{".samples", std::to_string(options.samples)},
                                 {".epochs", std::to_string(options.epochs)},
                                 {".checkpoint_steps", std::to_string(options.checkpoint_steps)},
                                 {".compress", fmt::to_string(options.compress)},
                                 {".trace", fmt::to_string(options.trace)}});
  return listing;
}

/// Returns what a checkpoint must match, as it reads once it has been stored.
Listing list_model(const Replica& replica, const Optimizers& optimizers) {
  auto listing = replica.listing(/*with_layout=*/false);
  std::ranges::copy(optimizers.listing(), std::back_inserter(listing));
  return parse_listing(to_text(listing));
}

std::string difference_from_rank_0(World& world, const Listing& mine) {
  const auto text = to_text(mine);
  return first_difference(parse_listing(text), parse_listing(world.broadcast(text)), "on rank 0");
}

void compare_ranks(World& world, const Replica& replica, const Optimizers& optimizers,
                   const DataParallelOptions& options) {
  const auto require_same = [&](const char* what, const Listing& mine) {
    const auto difference = difference_from_rank_0(world, mine);
    world.together([&] {
      if (difference.empty()) return;
      throw std::invalid_argument(fmt::format("the ranks' {} differ: {}", what, difference));
    });
  };
  require_same("models", replica.listing(/*with_layout=*/true));
  auto listing = optimizers.listing();
  const auto rates = optimizers.learning_rates();
  for (std::size_t i = 0; i < rates.size(); ++i) {
    listing[i].second += fmt::format(" at the learning rate {}", fmt::join(rates[i], " and "));
  }
  require_same("optimizers", listing);
  require_same("options", list_options(options));

  const auto frozen = world.gather(difference_from_rank_0(world, replica.list_frozen()));
  const auto first = std::ranges::find_if_not(frozen, &std::string::empty);
  if (first == frozen.end()) return;
  world.say(fmt::format("warning: on rank {}, {}; what any rank trains is updated on all",
                        first - frozen.begin(), *first));
}

StoredState fresh_state(World& world, const Replica& replica, const Optimizers& optimizers,
                        const DataParallelOptions& options) {
  // This is the seed of the program's own torch::manual_seed(), if it has called that.
  auto seed = at::globalContext().defaultGenerator(at::kCPU).current_seed();
  world.host().broadcast(&seed, sizeof seed, 0, nullptr);
  return {.model = list_model(replica, optimizers),
          .settings = list_settings(options),
          .samples = options.samples,
          .global_batch =
              options.global_batch > 0 ? options.global_batch : options.batch * world.size(),
          .planned_epochs = options.epochs,
          .seed = seed,
          .world_size = world.size(),
          .first_rates = optimizers.learning_rates()};
}

void introduce(World& world, const Replica& replica, const StoredState& state,
               const std::vector<std::string>& learning_rates, double largest_factor) {
  world.say(fmt::format("world  {} on {} over {}", counted(world.size(), "rank"),
                        world.cuda_device() ? "GPUs" : "CPUs", world.device().backend()));
  world.say(fmt::format("model  {}, {} parameters", replica.name(), replica.parameter_count()));
  world.say("batch  " + describe_batch(state.global_batch, world.size()));
  for (const auto& line : learning_rates) world.say("rate   " + line);
  const double safe_norm = training::default_max_gradient_norm({}, largest_factor);
  if (safe_norm > training::default_max_gradient_norm(training::library_policy, largest_factor)) {
    world.say(
        fmt::format("rate   is steep: train_step() clips the gradients to {:g}, but before step() "
                    "that is up to you",
                    safe_norm));
  }
}

/// Warns of what the number of ranks has done to a program that was sound on one GPU.
void warn_of_scale(World& world, const Replica& replica, const StoredState& state,
                   const DataParallelOptions& options) {
  const auto steps = options.epochs * ((state.samples - 1) / state.global_batch + 1);
  if (steps < training::few_steps && state.global_batch > options.batch) {
    world.say(fmt::format(
        "warning: the whole run has at most {}, which is too few to learn much; set a smaller "
        ".global_batch, or more .epochs",
        counted(steps, "training step")));
  }
  const auto local_batch =
      std::max<std::int64_t>(1, std::min(state.global_batch, state.samples) / world.size());
  const auto is_of_batch_norm = [](const auto& item) {
    return item.first.ends_with("running_var");
  };
  if (local_batch < std::min(options.batch, training::few_samples_for_batch_norm) &&
      std::ranges::any_of(replica.listing(/*with_layout=*/false), is_of_batch_norm)) {
    world.say(fmt::format(
        "warning: batch norm sees only {} on a rank, which costs accuracy; use fewer ranks, or a "
        "larger .global_batch",
        counted(local_batch, "sample")));
  }
}

}  // namespace

std::filesystem::path check_and_name_folder(World& world, Replica& replica,
                                            const Optimizers& optimizers,
                                            const DataParallelOptions& options) {
  world.together([&] {
    check_options(options);
    replica.check();
  });
  compare_ranks(world, replica, optimizers, options);
  if (!options.out.empty()) return options.out;
  // A program may make several runs in turn, as for the folds of a cross-validation.
  static int earlier_runs = 0;
  const auto command_line = read_file("/proc/self/cmdline").value_or("");
  return RunFolder::default_path(command_line + to_text(list_model(replica, optimizers)) +
                                 std::to_string(earlier_runs++));
}

StoredState start_or_resume(World& world, training::Checkpointer& checkpointer, Replica& replica,
                            Optimizers& optimizers, const DataParallelOptions& options) {
  auto state = fresh_state(world, replica, optimizers, options);
  std::vector<std::string> notes;
  if (const auto checkpoint = checkpointer.load("Choose another folder")) {
    world.together([&] {
      notes.push_back(fmt::format("from step {}", checkpoint->step));
      const auto stored = parse_stored_state(checkpoint->state, checkpointer.path());
      state = resume(stored, state, checkpointer.path(), notes);
      const auto tensors = decode_safetensors(checkpoint->tensors).tensors;
      replica.restore(tensors, stored.world_size == world.size());
      optimizers.restore(with_prefix(tensors, "optimizer."), stored.first_rates, replica.device(),
                         notes);
    });
  } else {
    replica.copy_from_rank_0();
  }
  std::vector<std::string> learning_rates;
  world.together([&] {
    learning_rates = optimizers.scale_for(state);
    if (training::batch_size_at(0, state.samples, state.global_batch, options.drop_last) > 0) {
      return;
    }
    throw std::invalid_argument(fmt::format(
        "with .drop_last, {} samples do not fill a global batch of {}; set a smaller .global_batch",
        state.samples, state.global_batch));
  });
  introduce(world, replica, state, learning_rates, optimizers.largest_factor());
  warn_of_scale(world, replica, state, options);
  world.say("out    " + checkpointer.path().string());
  for (const auto& line : notes) world.say("resume " + line);
  return state;
}

}  // namespace yoke::data_parallel
