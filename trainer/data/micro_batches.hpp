#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "yoke/scaling.hpp"

namespace yoke::trainer {

/// The indices of the samples in one batch.
using Samples = std::vector<std::int64_t>;

/// Appends `samples` as micro-batches of at most `size`, and returns how many those are. No samples
/// make one empty micro-batch.
inline std::int64_t append_micro_batches(std::deque<Samples>& batches,
                                         std::span<const std::int64_t> samples, std::int64_t size) {
  const auto parts = std::max<std::int64_t>(1, (std::ssize(samples) + size - 1) / size);
  // They are of even sizes, so that none is too small for batch norm.
  for (int part = 0; part < parts; ++part) {
    const auto [first, count] = share(std::ssize(samples), part, static_cast<int>(parts));
    batches.emplace_back(samples.begin() + first, samples.begin() + first + count);
  }
  return parts;
}

}  // namespace yoke::trainer
