#include "trainer/tasks/previous_run.hpp"

#include <fmt/format.h>

namespace yoke::trainer {

std::optional<PreviousRun> load_previous_run(World& world, training::Checkpointer& checkpointer,
                                             Options& options) {
  const auto& folder = checkpointer.path();
  auto checkpoint = checkpointer.load(
      fmt::format("Choose another folder with --out; to start from its weights, add --init {}",
                  (folder / RunFolder::model_file).string()));
  if (!checkpoint) return std::nullopt;
  PreviousRun previous{.tensors = std::move(checkpoint->tensors)};
  world.together([&] {
    previous.state = parse_state(checkpoint->state, folder);
    previous.flags = resume_flags(previous.state, options.flags, folder);
    const bool new_path = options.flags.contains("data");
    const bool new_val_path = options.flags.contains("val-data");
    options = interpret(previous.flags.flags);
    const auto& before = previous.state.settings.parallel;
    previous.flags.new_learning_rate |=
        before.adasum != options.parallel.adasum ||
        (before.adasum && previous.state.world_size != world.size());
    // The path as it was typed may be relative to another working directory.
    if (!new_path) options.data = previous.state.card.data;
    if (!new_val_path) options.val_data = previous.state.card.val_data;
  });
  return previous;
}

}  // namespace yoke::trainer
