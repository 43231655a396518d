#pragma once

#include <nlohmann/json.hpp>

#include "yoke/telemetry.hpp"

namespace yoke::telemetry {

/// Returns the times with the keys that they have in summary.json.
inline nlohmann::ordered_json time_split_json(const TimeSplit& time) {
  return {{"data", time.data},
          {"compute", time.compute},
          {"communication", time.communication},
          {"waiting", time.waiting},
          {"saving", time.saving}};
}

}  // namespace yoke::telemetry
