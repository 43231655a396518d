#include "runtime/training/folder_survey.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/training/checkpoints.hpp"
#include "runtime/training/metrics.hpp"

namespace yoke::training {
namespace {

namespace fs = std::filesystem;

bool has_content(const fs::path& file) {
  std::error_code error;
  return !fs::is_empty(file, error) && !error;
}

nlohmann::json read_summary(const fs::path& file) {
  return nlohmann::json::parse(read_file(file).value_or(""), nullptr, /*allow_exceptions=*/false);
}

bool is_own_summary(const fs::path& file) {
  const auto summary = read_summary(file);
  return summary.contains("format") && summary.contains("world_size") && summary.contains("ranks");
}

bool is_own_metrics(const fs::path& file) {
  std::string first_line;
  std::getline(std::ifstream(file), first_line);
  return step_of_metrics_line(first_line).has_value();
}

/// Returns the first file that a run would write, and that is there but not yoke's.
std::optional<fs::path> foreign_file(const fs::path& folder) {
  const auto summary = folder / RunFolder::summary_file;
  const auto metrics = folder / metrics_file;
  const auto timing = folder / "timing.jsonl";
  if (has_content(summary)) return is_own_summary(summary) ? std::nullopt : std::optional(summary);
  if (has_content(metrics)) return is_own_metrics(metrics) ? std::nullopt : std::optional(metrics);
  return has_content(timing) ? std::optional(timing) : std::nullopt;
}

}  // namespace

std::vector<std::string> names_of_job() {
  const auto environment = current_environment();
  if (environment.contains("YOKE_RUN_ID")) return {environment.at("YOKE_RUN_ID")};
  if (!environment.contains("SLURM_JOB_ID")) {
    const auto time = std::time(nullptr);
    std::tm local{};
    return {fmt::format("{:%Y%m%d-%H%M%S}", *localtime_r(&time, &local))};
  }
  const auto& job = environment.at("SLURM_JOB_ID");
  const auto array = value_of(environment, "SLURM_ARRAY_JOB_ID");
  const auto index = value_of(environment, "SLURM_ARRAY_TASK_ID");
  if (array.empty() || index.empty()) return {job};
  return {array + '_' + index, job};
}

void refuse_foreign_files(const fs::path& folder) {
  if (is_checkpoint(folder)) {
    throw std::invalid_argument(fmt::format(
        "{} is a checkpoint, and not a run's folder. To resume, give the folder that holds {}/",
        folder.string(), checkpoints_folder));
  }
  if (const auto file = foreign_file(folder)) {
    throw std::invalid_argument(
        fmt::format("{} does not read as yoke's, and a new run would write over it. Move it, or "
                    "choose another folder",
                    file->string()));
  }
}

std::vector<fs::path> runs_before_requeue(const fs::path& own) {
  const auto restarts = to_count(value_of(current_environment(), "SLURM_RESTART_COUNT"));
  const bool is_default = own.parent_path() == RunFolder::default_path("").parent_path();
  if (restarts.value_or(0) == 0 || !is_default || newest_step(own / checkpoints_folder)) return {};
  const auto names = names_of_job();
  std::vector<fs::path> found;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(own.parent_path(), error)) {
    const auto other = entry.path().filename().string();
    const bool of_this_job = std::ranges::count(names, other.substr(0, other.rfind('-'))) > 0;
    if (of_this_job && newest_step(entry.path() / checkpoints_folder)) found.push_back(entry);
  }
  std::ranges::sort(found);
  return found;
}

std::optional<std::string> warning_of_abandoned_run(const fs::path& own) {
  for (const auto& folder : runs_before_requeue(own)) {
    auto summary = read_summary(folder / RunFolder::summary_file);
    if (summary.is_object() && summary["status"] == "done") continue;
    return fmt::format(
        "warning: this job was requeued, and this run starts from step 0. The job's unfinished run "
        "in {} had other arguments or data; to resume that one, name its folder",
        folder.string());
  }
  return std::nullopt;
}

}  // namespace yoke::training
