#include "trainer/cli/resume.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.hpp"
#include "trainer/data/names.hpp"

namespace yoke::trainer {
namespace {

/// Returns the value that a flag had, whether or not it was typed. It is empty if it is not known.
std::string stored_value(const RunState& stored, const std::string& name) {
  if (stored.flags.contains(name)) return stored.flags.at(name);
  if (name == "model") return stored.settings.model;
  if (name == "optimizer") return name_of(stored.settings.optimizer);
  if (name == "seed") return std::to_string(stored.settings.seed);
  if (name == "image-size") return std::to_string(stored.card.preprocessing.shape.height);
  if (name == "kernels") return name_of(KernelMode::automatic);
  if (name == "strategy") return name_of(Strategy::allreduce);
  if (name == "reduce") return "sum";
  if (name == "pipeline") return "1";
  if (name == "epochs") return std::to_string(stored.settings.epochs);
  if (name == "val-fraction") return fmt::to_string(stored.card.val_fraction);
  return {};
}

}  // namespace

Flags run_flags(Flags flags) {
  std::erase_if(flags,
                [](const auto& flag) { return on_resume(flag.first) == OnResume::unrelated; });
  for (auto& [name, value] : flags) value = as_text(value);
  return flags;
}

bool differ_only_in_paths(const Flags& one, const Flags& other) {
  return std::ranges::equal(one, other, [](const auto& a, const auto& b) {
    return a.first == b.first && (is_path_flag(a.first) || a.second == b.second);
  });
}

std::filesystem::path folder_for(const Options& options) {
  if (!options.out.empty()) return options.out;
  return RunFolder::default_path(dumped(nlohmann::json(run_flags(options.flags))));
}

Resumption resume_flags(const RunState& stored, const Flags& given, const std::string& folder) {
  Resumption result{overlay(stored.flags, given)};
  bool new_lr = false;
  for (const auto& [name, value] : run_flags(given)) {
    const auto was = stored_value(stored, name);
    if (!was.empty() && is_same_value(name, was, value)) continue;
    const bool is_moved_init = name == "init" && !was.empty();
    const bool is_moved_model =
        name == "model" && !stored.card.program.empty() && is_model_file(value);
    if (on_resume(name) == OnResume::refused && !is_moved_init && !is_moved_model) {
      const auto before = was.empty() ? "no --" + name : fmt::format("--{} {}", name, was);
      throw std::invalid_argument(
          fmt::format("{} holds a run with {}, which cannot resume with --{} {}. Choose another "
                      "folder with --out",
                      folder, before, name, value));
    }
    result.changes.push_back(
        fmt::format("--{} {} (was {})", name, value, was.empty() ? "not given" : was));
    result.new_batch |= name == "batch-per-gpu" || name == "global-batch";
    result.new_learning_rate |= name.starts_with("lr") || name == "warmup-epochs";
    result.new_precision |= name == "precision";
    result.new_init_path |= is_moved_init;
    new_lr |= name == "lr";
  }
  // A first --lr, or a new one that comes with a new batch, is read as in a new command.
  const bool is_tuned_anew = new_lr && (result.new_batch || !stored.flags.contains("lr"));
  result.keeps_lr_batch = !is_tuned_anew && !result.flags.contains("lr-batch");
  return result;
}

}  // namespace yoke::trainer
