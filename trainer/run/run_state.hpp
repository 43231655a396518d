#pragma once

// What a checkpoint holds besides tensors. The JSON forms are stored formats: add to them, and never change them.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/dataset.hpp"
#include "trainer/settings.hpp"
#include "yoke/run_folder.hpp"

namespace yoke::trainer {

/// What is needed to use a model's weights.
struct ModelCard {
  std::string model;
  std::vector<std::string> classes;
  Preprocessing preprocessing;
  // What it was validated on:
  std::string data;
  double val_fraction = 0;
  std::int64_t seed = 0;
};

std::string to_text(const ModelCard& card);

/// Throws std::invalid_argument if it is not one.
ModelCard parse_card(const std::string& text);

struct RunState {
  Flags flags;  ///< those that belong to the run
  ModelCard card;
  std::string data_fingerprint;
  int world_size = 0;
  Settings settings;

  std::int64_t step = 0;
  std::int64_t epoch = 0;     ///< from 0
  std::int64_t position = 0;  ///< in that epoch's order
  std::int64_t samples_seen = 0;
  double epoch_loss = 0;  ///< summed over `epoch_samples`
  std::int64_t epoch_samples = 0;

  Score score;
  std::int64_t scored_step = -1;
  std::int64_t best_step = -1;
  std::int64_t best_correct = -1;
  std::map<std::string, std::string> skipped_files;  ///< and why
};

std::string to_text(const RunState& state);
/// Throws std::invalid_argument if it is not the trainer's. `folder` is for that message.
RunState parse_state(const std::string& text, const std::string& folder);

struct Resumption {
  Flags flags;
  std::vector<std::string> changes;  ///< as in "--lr 0.2 (was 0.1)"
  bool new_batch = false, new_rate = false, new_precision = false;
};

/// Flags that are not given again keep their values. Throws std::invalid_argument for a change that makes another run.
Resumption resume_flags(const RunState& stored, const Flags& given, const std::string& folder);

/// Those of the flags that belong to the run.
Flags run_flags(Flags flags);

/// --out, or else one that the same flags find again in the same job.
std::filesystem::path folder_for(const Options& options);

}  // namespace yoke::trainer
