#pragma once

#include <fstream>
#include <span>

#include "yoke/telemetry.hpp"

namespace yoke::telemetry {

/// Writes trace.json, which has the spans of all ranks in Chrome's trace format, on rank 0's clock.
/// The file is valid JSON after every add().
class Trace {
 public:
  /// Collective. Renames the trace of an earlier start, if there is one.
  Trace(World& world, const std::filesystem::path& folder, std::int64_t step);

  /// Collective. `spans` begins with the training step after `step`. `communication` gives, for
  /// each exposed all-reduce, the seconds that were not spent waiting for slower ranks.
  void add(std::span<const Span> spans, std::int64_t step, std::span<const double> communication);

 private:
  [[nodiscard]] double clock_offset() const;
  void append(const std::string& events);

  World& world_;
  std::filesystem::path path_;
  std::ofstream file_;
  double origin_;
  std::int64_t events_ = 0;
};

}  // namespace yoke::telemetry
