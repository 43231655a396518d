#include <fmt/format.h>

#include "base/durable.hpp"
#include "base/text.hpp"
#include "tools/command_line.hpp"
#include "tools/commands.hpp"
#include "tools/report/page.hpp"
#include "tools/scale/study_file.hpp"

namespace yoke::tools {
namespace {

/// Returns the file to replace with the page. A link is followed, and a device or a pipe is
/// refused, since the page would take its place instead of going into it.
std::filesystem::path page_file(const std::string& file) {
  std::error_code error;
  const auto status = std::filesystem::status(file, error);
  if (!exists(status)) return file;
  if (!is_regular_file(status)) {
    throw std::invalid_argument(
        fmt::format("{} is not a regular file; give --out a name such as report.html", file));
  }
  return std::filesystem::canonical(file);
}

}  // namespace

int report_command(const Words& arguments) {
  namespace fs = std::filesystem;
  std::string file;
  Words folders;
  po::options_description options(
      "Usage: yoke report [OPTION...] RUN_DIR...\n\n"
      "Prints the verdict on each run, and writes one HTML page that compares them.\n"
      "A folder from yoke scale stands for all of its trials.\n\n"
      "Options",
      110);
  options.add_options()("out", po::value(&file)->value_name("FILE"),
                        "default: report.html in the first folder");
  if (!parse_options("report", options, arguments, &folders)) return 0;
  if (folders.empty()) throw std::invalid_argument("no folder given; try: yoke report runs/*");

  std::vector<fs::path> run_folders;
  std::optional<Study> study;
  Words warnings;
  for (const fs::path folder : folders) {
    StoredStudy stored{{}, {folder}};
    if (std::error_code error; fs::exists(folder / study_file, error)) {
      stored = read_study(folder);
      if (study) {
        warnings.push_back(fmt::format("left out the recommendation in {}, as a page has only one",
                                       (folder / study_file).string()));
      } else {
        study = stored.study;
      }
    }
    run_folders.insert(run_folders.end(), stored.runs.begin(), stored.runs.end());
  }
  std::vector<ReportedRun> runs;
  for (const auto writer : watch_writers(run_folders)) {
    const auto& run = run_folders[runs.size()];
    runs.push_back({run.string(), read_summary(run), read_curves(run, warnings), writer});
  }
  for (const auto& warning : warnings) say("warning: " + warning);
  for (const auto& run : runs) fmt::print("{}\n", join(verdict_lines(run), "\n"));
  if (study) {
    fmt::print("Recommended: {}: {}.\n", counted(study->recommended, "GPU"), study->reason);
  }
  if (file.empty()) file = fs::path(folders[0]) / "report.html";
  write_atomically(page_file(file), report_page(runs, study));
  fmt::print("wrote  {}\n", file);
  return 0;
}

}  // namespace yoke::tools
