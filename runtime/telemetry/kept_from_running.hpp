#pragma once

// These functions look for what has kept a rank from running. Each returns a finding with no loss
// if it finds nothing.

#include "runtime/telemetry/finding.hpp"

namespace yoke::telemetry {

/// One rank that is suspended holds up all ranks, so the worst rank counts.
Finding suspension(const Evidence& evidence);

/// Reports shared cores only if ranks are bound to the same CPUs and were also descheduled.
Finding shared_cores(const Evidence& evidence);

/// Finds other processes on one rank's CPUs. The finding's `what` lacks its subject.
Finding busy_cores(const Evidence& evidence, std::size_t rank);
/// Does the same for the rank that has lost most, and names it.
Finding busiest_cores(const Evidence& evidence);

/// Finds a rank with several times as many running threads as CPUs.
Finding too_many_threads(const Evidence& evidence);

}  // namespace yoke::telemetry
