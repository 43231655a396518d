#pragma once

#include <algorithm>
#include <numeric>
#include <tuple>
#include <vector>

#include "yoke/world.hpp"

namespace yoke::trainer::pipeline {

/// Returns the ranks in the order of their nodes and their GPUs' PCI addresses, in which the GPUs
/// under one switch or socket follow each other. Each run of K of them is a pipeline.
inline std::vector<int> ranks_by_place(const std::vector<Member>& members) {
  std::vector<int> ranks(members.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::stable_sort(ranks, {}, [&](int rank) {
    const auto& member = members[rank];
    // The length comes first, for GPUs that are known only by an index.
    return std::tuple(member.node, member.gpu.size(), member.gpu);
  });
  return ranks;
}

}  // namespace yoke::trainer::pipeline
