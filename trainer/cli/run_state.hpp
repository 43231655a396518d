#pragma once

// What the trainer's checkpoints hold besides tensors. The JSON forms are stored formats: keys may
// be added, and none may change.

#include <map>
#include <string>
#include <vector>

#include "runtime/training/train_state.hpp"
#include "trainer/cli/class_scores.hpp"
#include "trainer/cli/noise_scale.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/data/dataset.hpp"
#include "yoke/run_folder.hpp"

namespace yoke::trainer {

/// What is needed to use a model's weights.
struct ModelCard {
  std::string model;
  std::vector<std::string> classes;
  Preprocessing preprocessing;
  // These three find its validation set again.
  std::string data;
  double val_fraction = 0;
  std::int64_t seed = 0;
  /// For an exported model, this is the name of its copy in the run's folder.
  std::string program{};
  std::string val_data{};  ///< If this was given, it has the validation set.
  bool of_files = false;   ///< The data is image files. Earlier releases do not say so.
};

std::string to_text(const ModelCard& card);
/// Throws std::invalid_argument if the text is not a usable card.
ModelCard parse_card(const std::string& text);

/// Which fused kernels a run takes. A run of an earlier release has made no choice.
struct KernelChoice {
  // The choice holds for this --kernels, and this device and precision, such as "cuda bf16".
  std::string mode, target;
  std::vector<std::string> fused;
  std::int64_t fused_layers = 0, library_layers = 0;
};

std::string to_text(const KernelChoice& choice);
/// Returns no choice unless the text holds one.
KernelChoice parse_kernel_choice(const std::string& text);

/// Counts the updates that came between a worker's weights and its own update.
struct Staleness {
  std::int64_t updates = 0, sum = 0, max = 0;

  void add(const Staleness& more) {
    updates += more.updates;
    sum += more.sum;
    max = std::max(max, more.max);
  }

  [[nodiscard]] double mean() const {
    return static_cast<double>(sum) / static_cast<double>(std::max<std::int64_t>(updates, 1));
  }
};

struct RunState {
  Flags flags;  ///< These are the flags that belong to the run, and not to one start of it.
  ModelCard card;
  std::string data_fingerprint;
  // These recognise the data and the weights of --init under new paths. Either may be empty.
  std::string data_sample, init_digest;
  int world_size = 0;
  Settings settings;
  KernelChoice kernels;
  training::TrainState train;
  std::int64_t tuned_bucket_bytes = 0;  ///< --bucket-size auto has chosen this, unless it is 0.
  std::vector<std::int64_t> cuts;       ///< A pipeline's later stages begin at these operations.
  Staleness staleness;
  NoiseScale noise;

  Score score;
  ClassScores class_scores;
  std::int64_t epochs_since_best = 0;
  std::int64_t scored_step = -1;
  std::int64_t best_step = -1;
  std::int64_t best_correct = -1;
  std::map<std::string, std::string> skipped_files;  ///< Each path has the reason.
};

std::string to_text(const RunState& state);
/// Throws std::invalid_argument, naming `folder`, if the text is of another program's run.
RunState parse_state(const std::string& text, const std::string& folder);

}  // namespace yoke::trainer
