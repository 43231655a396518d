#pragma once

// The table of runs that `yoke status` prints and `yoke report` shows.

#include "base/process.hpp"
#include "tools/run_record.hpp"
#include "tools/status/liveness.hpp"

namespace yoke::tools {

struct RunStatus {
  std::string name, state;
  std::int64_t step = 0, epochs = 0;
  std::optional<double> epoch{};  ///< So many epochs are done.
  std::optional<double> loss{}, best_score{}, samples_per_second{}, seconds_left{};
  std::string score_name{};  ///< It is "accuracy", in percent, or such as "min loss".
  std::map<std::string, std::string> settings{};
};

RunStatus status_of(const std::string& name, const RunSummary& summary, const Curves& curves,
                    Liveness liveness);

/// Returns the names of the settings in which the runs differ.
Words differing_settings(const std::vector<RunStatus>& runs);

/// Returns a row of titles, and one for each run.
std::vector<Words> status_table(const std::vector<RunStatus>& runs);

}  // namespace yoke::tools
