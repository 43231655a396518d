#include "trainer/tasks/weights_source.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "runtime/torch/step/numerics.hpp"
#include "runtime/training/checkpoints.hpp"
#include "trainer/tasks/checkpoint.hpp"
#include "trainer/tasks/rank_0.hpp"
#include "trainer/tasks/same_run.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

Weights weights_of_checkpoint(World& world, const Checkpoint& checkpoint, const fs::path& folder) {
  Weights weights{folder, {}, {}, checkpoint.step};
  world.together([&] {
    weights.tensors = with_prefix(decode_safetensors(checkpoint.tensors).tensors, "model.");
    // A checkpoint of the library has no card.
    if (!nlohmann::json::parse(checkpoint.state).contains("card")) return;
    const auto state = parse_state(checkpoint.state, folder);
    weights.card = state.card;
    weights.precision = state.settings.precision;
    weights.kernels = state.kernels;
  });
  return weights;
}

Weights read_checkpoint_folder(World& world, const fs::path& folder) {
  Checkpoint checkpoint;
  checkpoint.state = asked_on_rank_0(world, [&] {
    checkpoint = training::read_checkpoint(folder);
    return checkpoint.state;
  });
  checkpoint.tensors = world.broadcast(std::move(checkpoint.tensors));
  checkpoint.step = nlohmann::json::parse(checkpoint.state)["step"];
  return weights_of_checkpoint(world, checkpoint, folder);
}

/// Model files of the first release do not state their step and precision. The summary beside one
/// does, if the run has not been started again since.
void add_origin_from_summary(World& world, const fs::path& file, Weights& weights) {
  const auto text = asked_on_rank_0(
      world, [&] { return read_file(file.parent_path() / RunFolder::summary_file).value_or(""); });
  auto summary = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!summary.is_object() || (summary["status"] != "done" && summary["status"] != "stopped")) {
    return;
  }
  if (summary["steps"].is_number_integer()) weights.step = summary["steps"];
  if (summary["precision"].is_string()) weights.precision = precision_named(summary["precision"]);
}

Weights read_weights_file(World& world, const fs::path& path) {
  auto file = load_safetensors(world, path);
  Weights weights;
  world.together([&] {
    const bool of_checkpoint = file.tensors.contains(rank_statistics);
    if (of_checkpoint) file.tensors = with_prefix(file.tensors, "model.");
    weights = decode_weights(path, std::move(file));
    if (of_checkpoint && !weights.card) {
      throw std::invalid_argument(fmt::format(
          "{} is part of a checkpoint, and does not state its classes and preprocessing; give the "
          "checkpoint's whole folder",
          path.string()));
    }
  });
  if (weights.card && !weights.step && path.filename() == RunFolder::model_file) {
    add_origin_from_summary(world, path, weights);
  }
  return weights;
}

bool holds_a_run(const fs::path& folder) {
  return fs::exists(folder / RunFolder::model_file) ||
         training::newest_step(folder / training::checkpoints_folder).has_value();
}

Weights read_newest_of_run(World& world, const fs::path& path) {
  world.together([&] {
    if (world.rank() != 0 || holds_a_run(path)) return;
    throw std::invalid_argument(
        fmt::format("{} holds no {} and no checkpoint", path.string(), RunFolder::model_file));
  });
  RunFolder folder(world, path, /*read_only=*/true);
  std::optional<Weights> model;
  if (folder.holds(RunFolder::model_file)) {
    model = read_weights_file(world, path / RunFolder::model_file);
  }
  const auto model_step = model ? model->step : std::nullopt;
  const auto checkpoints = path / training::checkpoints_folder;
  if (holds_on_rank_0(world, [&] { return training::newest_step(checkpoints) > model_step; })) {
    // The newest may be damaged, and the one before it older than the model.
    if (const auto checkpoint = folder.load(); checkpoint && checkpoint->step > model_step) {
      return weights_of_checkpoint(world, *checkpoint,
                                   checkpoints / training::checkpoint_name(checkpoint->step));
    }
  }
  return model.value();
}

Weights read_any_weights(World& world, const fs::path& path) {
  std::error_code error;
  const auto checkpoint = asked_on_rank_0(world, [&] {
    auto folder = path;
    if (path.filename() == training::checkpoint_tensors_file) {
      folder = path.has_parent_path() ? path.parent_path() : ".";
    }
    return training::is_checkpoint(folder) ? folder.string() : "";
  });
  if (!checkpoint.empty()) return read_checkpoint_folder(world, checkpoint);
  if (holds_on_rank_0(world, [&] { return fs::is_directory(path, error); })) {
    return read_newest_of_run(world, path);
  }
  return read_weights_file(world, path);
}

}  // namespace

Weights read_weights(World& world, const fs::path& path) {
  auto weights = read_any_weights(world, path);
  world.together([&] {
    // An exported model's buffers may hold infinities, as attention masks do.
    if (world.rank() != 0 || (weights.card && !weights.card->program.empty())) return;
    const auto name = step::first_non_finite(weights.tensors);
    if (name.empty()) return;
    throw std::invalid_argument(fmt::format(
        "the weights in {} cannot be used: {} holds NaN or infinite values", weights.source, name));
  });
  return weights;
}

Weights weights_for_inference(World& world, const Options& options) {
  if (options.init.empty()) return read_weights(world, options.out);
  if (options.out.empty() || !holds_on_rank_0(world, [&] { return holds_a_run(options.out); })) {
    return read_weights(world, options.init);
  }
  const auto checkpoint = RunFolder(world, options.out, /*read_only=*/true).load();
  RunState run;
  world.together([&] {
    if (!checkpoint) {
      throw std::invalid_argument(fmt::format(
          "both --out {} and --init {} name weights; leave out one", options.out, options.init));
    }
    run = parse_state(checkpoint->state, options.out);
  });
  const bool repeats_the_start = started_from(world, run, options.init);
  return read_weights(world, repeats_the_start ? options.out : options.init);
}

}  // namespace yoke::trainer
