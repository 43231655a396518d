#include "trainer/tasks/same_run.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "base/text.hpp"
#include "runtime/training/checkpoints.hpp"
#include "runtime/training/folder_survey.hpp"
#include "trainer/cli/resume.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/tasks/data_history.hpp"
#include "trainer/tasks/weights_source.hpp"

namespace yoke::trainer {
namespace {

/// Returns the state of the trainer's run in a folder, as text, or "" if there is none.
std::string stored_state_in(const std::filesystem::path& folder) {
  try {
    std::vector<std::string> notes;
    training::Checkpoints checkpoints(folder / training::checkpoints_folder, {});
    const auto checkpoint = checkpoints.load(notes, /*set_aside=*/false);
    return checkpoint ? to_text(parse_state(checkpoint->state, folder)) : "";
  } catch (const std::invalid_argument&) {
    return {};
  }
}

/// Returns the training samples that stand for the content of the image files.
std::vector<std::int64_t> sampled_files(const Dataset& data) {
  constexpr std::size_t most_files = 32;
  std::vector<std::int64_t> samples;
  const auto stride = data.train.size() / most_files + 1;
  for (std::size_t i = 0; i < data.train.size(); i += stride) samples.push_back(data.train[i]);
  return samples;
}

/// It is empty for a file that cannot be read.
std::string start_of_sample(const Dataset& data, std::int64_t sample) {
  try {
    return data.files->files().read(sample).substr(0, 1 << 16);
  } catch (const ReadFailure&) {
    throw;
  } catch (const std::runtime_error&) {
    return {};
  }
}

/// A file that the run has found bad may since have been repaired or removed.
bool has_same_content(World& world, const Dataset& data, const std::string& stored) {
  const auto before = words(stored);
  const auto now = words(sample_of_content(world, data));
  if (before.size() != now.size()) return false;
  const auto samples = sampled_files(data);
  for (std::size_t i = 0; i < now.size(); ++i) {
    const bool was_bad = std::ranges::binary_search(data.suspects, samples[i]) ||
                         std::ranges::binary_search(data.removed, samples[i]);
    if (!was_bad && before[i] != now[i]) return false;
  }
  return true;
}

bool has_same_data(World& world, const RunState& run, const std::string& folder,
                   const Options& options, const Stage& stage) {
  const auto& card = run.card;
  const auto history = history_of(run, folder, options.data, options.val_data);
  const auto data = open_dataset(world, {options.data, card.val_fraction, card.seed,
                                         card.preprocessing, 0, history, options.val_data, stage});
  return data.fingerprint == run.data_fingerprint &&
         (run.data_sample.empty() || has_same_content(world, data, run.data_sample));
}

}  // namespace

std::string sample_of_content(World& world, const Dataset& data) {
  if (!data.files) return {};
  std::string checksums;
  world.together([&] {
    if (world.rank() != 0) return;
    for (const auto sample : sampled_files(data)) {
      checksums += checksum(start_of_sample(data, sample)) + ' ';
      world.progress();
    }
  });
  return world.broadcast(checksums);
}

bool started_from(World& world, const RunState& run, const std::string& init) {
  if (!run.flags.contains("init")) return false;
  const auto& stored = run.flags.at("init");
  std::error_code error;
  const bool same_file =
      is_same_value("init", stored, init) || std::filesystem::equivalent(stored, init, error);
  if (!world.broadcast(same_file ? "same" : "").empty()) return true;
  return !run.init_digest.empty() && digest(read_weights(world, init).tensors) == run.init_digest;
}

std::filesystem::path find_run_folder(World& world, const Options& options, const Stage& stage) {
  auto own = folder_for(options);
  if (!options.out.empty()) return own;
  std::string folders;
  world.together([&] {
    if (world.rank() != 0) return;
    for (const auto& folder : training::runs_before_requeue(own)) folders += folder.string() + ' ';
  });
  for (const auto& folder : words(world.broadcast(folders))) {
    std::string text;
    world.together([&] {
      if (world.rank() == 0) text = stored_state_in(folder);
    });
    text = world.broadcast(text);
    if (text.empty()) continue;
    const auto run = parse_state(text, folder);
    if (differ_only_in_paths(run.flags, run_flags(options.flags)) &&
        (options.init.empty() || started_from(world, run, options.init)) &&
        has_same_data(world, run, folder, options, stage)) {
      return folder;
    }
  }
  return own;
}

}  // namespace yoke::trainer
