#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "tools/command_line.hpp"
#include "tools/commands.hpp"
#include "tools/status/run_status.hpp"

namespace yoke::tools {
namespace {

std::string status_json(const std::vector<RunStatus>& runs) {
  using Object = nlohmann::ordered_json;
  const auto or_null = [](std::optional<double> value) {
    return value ? Object(*value) : Object();
  };
  const auto settings = differing_settings(runs);
  auto list = Object::array();
  for (const auto& run : runs) {
    auto differing = Object::object();
    for (const auto& name : settings) {
      differing[name] = run.settings.contains(name) ? Object(run.settings.at(name)) : Object();
    }
    list.push_back({{"run", run.name},
                    {"state", run.state},
                    {"epoch", or_null(run.epoch)},
                    {"epochs", run.epochs},
                    {"step", run.step},
                    {"loss", or_null(run.loss)},
                    {"best_score", or_null(run.best_score)},
                    {"score_name", run.best_score ? Object(run.score_name) : Object()},
                    {"samples_per_second", or_null(run.samples_per_second)},
                    {"seconds_left", or_null(run.seconds_left)},
                    {"settings", differing}});
  }
  return list.dump(2, ' ', false, Object::error_handler_t::replace);
}

}  // namespace

int status_command(const Words& arguments) {
  bool as_json = false;
  Words names;
  po::options_description options(
      "Usage: yoke status [OPTION...] RUN_DIR...\n\n"
      "Prints a row for each run, live or finished, with the settings in which the runs differ.\n"
      "It needs no job, and watches for up to four seconds to tell a live run from a killed "
      "one.\n\n"
      "Options",
      110);
  options.add_options()("json", po::bool_switch(&as_json), "print the same as JSON");
  if (!parse_options("status", options, arguments, &names)) return 0;
  if (names.empty()) throw std::invalid_argument("no folder given; try: yoke status runs/*");

  const std::vector<std::filesystem::path> folders(names.begin(), names.end());
  const auto writers = watch_writers(folders);
  std::vector<RunStatus> runs;
  Words warnings;
  int status = 0;
  for (std::size_t i = 0; i < folders.size(); ++i) {
    std::error_code error;
    if (exists(folders[i] / ".lock", error) && !exists(folders[i] / "summary.json", error)) {
      runs.push_back({names[i], writers[i] == Liveness::alive ? "starting" : "not begun"});
      continue;
    }
    try {
      const auto summary = read_summary(folders[i]);
      // The last line of a live run's metrics may be half written.
      Words found;
      runs.push_back(status_of(names[i], summary, read_curves(folders[i], found), writers[i]));
      if (writers[i] != Liveness::alive) {
        warnings.insert(warnings.end(), found.begin(), found.end());
      }
    } catch (const std::invalid_argument& refusal) {
      say(refusal.what());
      status = 2;
    }
  }
  for (const auto& warning : warnings) say("warning: " + warning);
  if (as_json) {
    fmt::print("{}\n", status_json(runs));
  } else if (!runs.empty()) {
    print_table(status_table(runs));
  }
  return status;
}

}  // namespace yoke::tools
