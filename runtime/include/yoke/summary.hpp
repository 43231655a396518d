#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "yoke/telemetry.hpp"

namespace yoke {

/// What summary.json says of any run, and `yoke report` reads.
struct Summary {
  std::string status;  ///< running, done, stopped or failed; for a dry run, which has no results, empty
  std::string folder, model;
  std::int64_t parameters = 0, epochs = 0, epoch_size = 0, global_batch = 0;
  double peak_rate = 0;
  std::int64_t resumed_from_step = 0, steps = 0, samples_seen = 0;
  std::optional<double> train_loss{};

  // For each rank:
  std::vector<std::int64_t> batches{};
  std::vector<std::string> digests{};  ///< of its weights, once the run has ended

  const Telemetry* telemetry = nullptr;  ///< once the steps have begun
  std::string more = "{}";               ///< a JSON object, with the program's own keys
};

std::string to_json(World& world, const Summary& summary);

}  // namespace yoke
