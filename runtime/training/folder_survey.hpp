#pragma once

// What a folder holds before a new run starts in it, and which runs its job has made before.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace yoke::training {

/// Returns what begins the names of this job's default folders. A task of an array has a second
/// name, its own job id, under which earlier releases kept its runs.
std::vector<std::string> names_of_job();

/// Throws std::invalid_argument if a new run in `folder` would overwrite a file that yoke did not
/// write, or if `folder` is a checkpoint.
void refuse_foreign_files(const std::filesystem::path& folder);

/// If Slurm has requeued this job, and `own` is a default folder with no checkpoint, returns the
/// job's other default folders that have one. Any of them may be the same run under a command line
/// that has changed, as it does when data is staged to a new path.
std::vector<std::filesystem::path> runs_before_requeue(const std::filesystem::path& own);

/// Returns what to tell the user if a run is about to start anew in `own`, although one of those
/// runs is unfinished.
std::optional<std::string> warning_of_abandoned_run(const std::filesystem::path& own);

}  // namespace yoke::training
