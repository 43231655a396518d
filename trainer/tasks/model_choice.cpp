#include "trainer/tasks/model_choice.hpp"

#include <fmt/format.h>

#include "base/checksum.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "trainer/exported/exported_network.hpp"
#include "trainer/graph/layer_network.hpp"
#include "trainer/models/model.hpp"
#include "trainer/tasks/rank_0.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

template <class Work>
auto naming_the_file(const fs::path& path, const Work& work) {
  try {
    return work();
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(
        fmt::format("cannot use {}: {}. Write it with yoke.export(model, example, \"model.pt2\"), "
                    "under the trainer's release of PyTorch",
                    path.string(), error.what()));
  }
}

ExportedFile read_exported(World& world, const fs::path& path) {
  ExportedFile file{path, {}};
  world.together([&] {
    if (world.rank() != 0) return;
    auto bytes = read_file(path);
    if (!bytes) {
      throw std::invalid_argument(
          fmt::format("cannot read the model {}: {}", path.string(), std::strerror(errno)));
    }
    file.bytes = std::move(*bytes);
    file.archive = naming_the_file(path, [&] { return exported::unpack(file.bytes); });
  });
  auto& [text, tensors] = file.archive;
  text = world.broadcast(std::move(text));
  tensors = world.broadcast(std::move(tensors));
  world.together([&] {
    file.program =
        naming_the_file(path, [&] { return exported::parse_program(file.archive.program); });
  });
  return file;
}

ModelChoice exported_model(std::string name, ExportedFile file) {
  const auto recipe = exported_recipe(file.program.image);
  return {std::move(name), recipe, std::move(file)};
}

ModelChoice built_in_model(World& world, const std::string& name) {
  ModelChoice choice{name};
  world.together([&] { choice.recipe = find_model(name).recipe; });
  return choice;
}

/// Returns the run's copy of an exported model, or "". The weights may be those of a checkpoint,
/// which lie up to three levels below it.
std::string find_copy(const fs::path& weights, const std::string& name) {
  std::error_code error;
  auto folder = fs::absolute(weights).lexically_normal();
  for (int level = 0; level <= 3; ++level, folder = folder.parent_path()) {
    if (fs::exists(folder / name, error)) return folder / name;
  }
  return {};
}

}  // namespace

std::string ExportedFile::copy_name() const {
  return fmt::format("program-{}.pt2", checksum(archive.program));
}

std::unique_ptr<Network> ModelChoice::build(Shape image, std::int64_t classes,
                                            Residence residence) const {
  if (file) {
    return naming_the_file(file->path, [&] {
      const auto tensors = decode_safetensors(file->archive.tensors).tensors;
      return exported::make_network(file->program, tensors, residence);
    });
  }
  LayerGraph graph(image);
  find_model(name).build(graph, classes);
  return make_network(std::move(graph), residence);
}

ModelChoice choose_model(World& world, const Options& options, const Weights* weights) {
  if (is_model_file(options.model)) {
    return exported_model(base_name(options.model), read_exported(world, options.model));
  }
  if (!options.model.empty() || weights == nullptr || !weights->card) {
    return built_in_model(world, model_name(options));
  }
  const auto& card = *weights->card;
  if (card.program.empty()) return built_in_model(world, card.model);
  const auto copy = asked_on_rank_0(world, [&] {
    auto found = find_copy(weights->source, card.program);
    if (!found.empty()) return found;
    throw std::invalid_argument(
        fmt::format("{} is for the exported model {}, and the run's copy of that, {}, is not "
                    "beside it. Add --model with that file",
                    weights->source, card.model, card.program));
  });
  return exported_model(card.model, read_exported(world, copy));
}

ModelChoice model_of_run(World& world, const RunState& run, const fs::path& folder,
                         const std::string& given) {
  const auto& card = run.card;
  if (card.program.empty()) return built_in_model(world, run.settings.model);
  const auto is_there = [&](const fs::path& path) {
    return holds_on_rank_0(world, [&] { return fs::exists(path); });
  };
  // The command that started the run still resumes it once its file is gone.
  const bool repeated = run.flags.contains("model") && run.flags.at("model") == given;
  std::optional<ExportedFile> file;
  if (!given.empty() && (!repeated || is_there(given))) file = read_exported(world, given);
  const auto copy = folder / card.program;
  const bool has_copy = is_there(copy);
  world.together([&] {
    if (file && file->copy_name() != card.program) {
      throw std::invalid_argument(
          fmt::format("{} holds a run of another model than the one that is now in {}. Leave out "
                      "--model to resume, or choose another folder with --out",
                      folder.string(), given));
    }
    if (file || has_copy) return;
    throw std::invalid_argument(fmt::format(
        "the run's copy of its model, {}, is gone. Add --model with the file that it started from",
        copy.string()));
  });
  if (has_copy || !file) return exported_model(card.model, read_exported(world, copy));
  return exported_model(card.model, std::move(*file));
}

}  // namespace yoke::trainer
