#pragma once

// These functions parse Slurm's compact lists. They throw std::invalid_argument for bad syntax and
// for more than max_nodes entries.

#include <string>
#include <string_view>
#include <vector>

namespace yoke::slurm {

inline constexpr std::size_t max_nodes = 65536;

/// Expands "n[009-011],m5" to n009, n010, n011, m5.
std::vector<std::string> expand_hosts(std::string_view list);

/// Expands "2(x3),1" to 2, 2, 2, 1.
std::vector<int> expand_counts(std::string_view list);

struct GpuCount {
  std::string type;  ///< An empty type matches any GPU.
  int count = 0;
};

/// Returns the GPUs in a GRES list such as "gpu:a100:2(IDX:0,3),scratch:10" or "gres/gpu=1".
std::vector<GpuCount> gpus_in_gres(std::string_view list);

/// Returns the GPUs in a value of --gpus or --gpus-per-*, such as "4" or "a100:2,v100:1".
std::vector<GpuCount> gpus_in_option(std::string_view list);

int total(const std::vector<GpuCount>& gpus);

}  // namespace yoke::slurm
