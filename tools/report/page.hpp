#pragma once

#include "tools/run_record.hpp"
#include "tools/scale/study.hpp"
#include "tools/status/liveness.hpp"

namespace yoke::tools {

struct ReportedRun {
  std::string name;
  RunSummary summary;
  Curves curves;
  Liveness liveness = Liveness::unknown;
};

/// Returns a run's state and verdict as lines of plain text.
std::vector<std::string> verdict_lines(const ReportedRun& run);

/// Returns one HTML page that needs no other file and no network.
std::string report_page(const std::vector<ReportedRun>& runs, const std::optional<Study>& study);

}  // namespace yoke::tools
