#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "yoke/telemetry.hpp"

namespace yoke {

/// The part of summary.json that every run has, and that `yoke report` reads.
struct Summary {
  /// The status is running, done, stopped or failed. It is empty for a dry run, which has no
  /// results.
  std::string status;
  std::string folder, model;
  std::int64_t parameters = 0, epochs = 0, epoch_size = 0, global_batch = 0;
  double peak_rate = 0;  ///< This is the peak learning rate.
  std::int64_t resumed_from_step = 0, steps = 0, samples_seen = 0;
  std::optional<double> train_loss{};

  // These have one element for each rank. The digests of the weights are empty until the run ends.
  std::vector<std::int64_t> batches{};
  std::vector<std::string> digests{};

  const Telemetry* telemetry = nullptr;  ///< This is null until training has begun.
  std::string more = "{}";               ///< This JSON object holds the program's own keys.
};

std::string to_json(World& world, const Summary& summary);

}  // namespace yoke
