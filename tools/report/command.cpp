#include <fmt/format.h>

#include "tools/command_line.hpp"
#include "tools/commands.hpp"
#include "tools/report/page.hpp"
#include "tools/scale/study_file.hpp"
#include "topology/durable.hpp"
#include "topology/text.hpp"

namespace yoke::tools {

int report_command(const Words& arguments) {
  namespace fs = std::filesystem;
  std::string file;
  Words folders;
  po::options_description options(
      "Usage: yoke report [OPTION...] RUN_DIR...\n\nPrints the verdict on each run, and writes one HTML page that "
      "compares them.\nA folder of yoke scale stands for its trials.\n\nOptions",
      110);
  options.add_options()("out", po::value(&file)->value_name("FILE"), "default: report.html in the first folder");
  if (!parse_options("report", options, arguments, &folders)) return 0;
  if (folders.empty()) throw std::invalid_argument("no folder given; try: yoke report runs/*");

  std::vector<ReportedRun> runs;
  std::optional<Study> study;
  for (const fs::path folder : folders) {
    StoredStudy stored{{}, {folder}};
    if (std::error_code error; fs::exists(folder / study_file, error)) {
      stored = read_study(folder);
      if (!study) study = stored.study;
    }
    for (const auto& run : stored.runs) runs.push_back({run.string(), read_summary(run), read_curves(run)});
  }
  for (const auto& run : runs) fmt::print("{}\n", join(verdict_lines(run), "\n"));
  if (study) fmt::print("Recommended: {}: {}.\n", counted(study->recommended, "GPU"), study->reason);
  if (file.empty()) file = fs::path(folders[0]) / "report.html";
  write_atomically(file, report_page(runs, study));
  fmt::print("wrote  {}\n", file);
  return 0;
}

}  // namespace yoke::tools
