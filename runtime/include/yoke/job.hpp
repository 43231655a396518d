#pragma once

// The limits of the Slurm job, or the machine, that this process is in.

#include <chrono>
#include <cstdint>
#include <optional>

namespace yoke {

/// Until the job's time limit. Nothing if it has none, or the controller does not answer. One rank should ask for all.
std::optional<std::chrono::seconds> time_left();
std::optional<std::chrono::seconds> time_left(std::optional<std::chrono::seconds> if_no_answer);

/// Puts this batch job back in the queue, whereupon Slurm sends it TERM. Throws std::runtime_error, with the reason,
/// if Slurm refuses or the job has been cancelled.
void requeue_job();

/// The bytes of memory that this job can still take on this node.
std::int64_t available_memory();

}  // namespace yoke
