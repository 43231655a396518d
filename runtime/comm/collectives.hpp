#pragma once

// These collective algorithms work over any transport. Each needs a logarithmic number of rounds
// and of peers.

#include <span>
#include <vector>

#include "yoke/communicator.hpp"

namespace yoke::comm {

using Bytes = std::span<std::byte>;

/// Point-to-point links from this rank to the others. Messages between two ranks arrive in order.
class Links {
 public:
  static constexpr int nobody = -1;

  Links(int own_rank, int ranks) : rank(own_rank), size(ranks) {}
  virtual ~Links() = default;

  /// Sends and receives at the same time, and returns when both are done. Either peer may be
  /// `nobody`.
  virtual void transfer(int to, Bytes out, int from, Bytes in) = 0;

  const int rank, size;
  std::vector<std::byte> scratch;
};

/// Reduces every element in the same order, whatever its position and the buffer's size. So the
/// grouping of gradients into buckets does not change any bit of the result.
void all_reduce(Links& links, Buffer buffer, Reduction reduction);

void broadcast(Links& links, Bytes data, int root);
void all_gather(Links& links, const void* mine, Bytes all);

}  // namespace yoke::comm
