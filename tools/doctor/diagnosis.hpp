#pragma once

// A diagnosis combines the findings of all nodes with the results of the network test.

#include <optional>

#include "tools/doctor/checks.hpp"

namespace yoke::tools {

struct Entry {
  std::string check;
  Finding finding;
  Words hosts{};  ///< These hosts had this finding. It is empty for the job step as a whole.
};

/// Holds the latency, algorithm bandwidth and bus bandwidth, as nccl-tests defines them.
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

/// Builds the job step's diagnosis from the output of yoke-network-test. That output includes each
/// node's own diagnosis as JSON, from the node's first rank.
Diagnosis diagnose_step(const std::string& printed);

}  // namespace yoke::tools
