#pragma once

#include <fstream>
#include <span>

#include "yoke/telemetry.hpp"

namespace yoke::telemetry {

/// trace.json: the spans of all ranks in Chrome's trace format, on rank 0's clock. It is whole JSON after every add().
class Trace {
 public:
  /// Collective. An earlier start's file is renamed.
  Trace(World& world, const std::filesystem::path& folder, std::int64_t step);

  /// Collective. The spans begin with the step after `step`; `communication` is that part of each exchange.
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
