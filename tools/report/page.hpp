#pragma once

#include "tools/run_record.hpp"
#include "tools/scale/study.hpp"

namespace yoke::tools {

struct ReportedRun {
  std::string name;
  RunSummary summary;
  Curves curves;
};

/// Its state and verdict, as lines of plain text.
std::vector<std::string> verdict_lines(const ReportedRun& run);

/// One HTML page that needs no other file and no network.
std::string report_page(const std::vector<ReportedRun>& runs, const std::optional<Study>& study);

}  // namespace yoke::tools
