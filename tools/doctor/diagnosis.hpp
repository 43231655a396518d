#pragma once

// The findings of all nodes, and what the network test adds to them.

#include <optional>

#include "tools/doctor/checks.hpp"

namespace yoke::tools {

struct Entry {
  std::string check;
  Finding finding;
  Words hosts{};  ///< that found just this; none if it is about the whole step
};

/// As nccl-tests defines them.
struct AllReduceSpeed {
  int ranks = 0;
  std::string backend;
  double bytes = 0;
  double latency_microseconds = 0, algorithm_gigabytes = 0, bus_gigabytes = 0;
};

struct Diagnosis {
  std::vector<Entry> entries;
  std::optional<AllReduceSpeed> all_reduce{};

  [[nodiscard]] Status worst() const;
};

std::string to_json(const Diagnosis& diagnosis);
std::string to_text(const Diagnosis& diagnosis);

/// From what yoke-network-test printed, where each node's first rank had its own diagnosis as JSON.
Diagnosis diagnose_step(const std::string& printed);

}  // namespace yoke::tools
