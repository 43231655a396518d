#pragma once

// These collective algorithms work over any transport. Each needs a logarithmic number of rounds
// and of peers.

#include <span>
#include <vector>

#include "runtime/comm/group.hpp"

namespace yoke::comm {

using Bytes = std::span<std::byte>;

inline Bytes bytes_at(void* data, std::size_t bytes) {
  return {static_cast<std::byte*>(data), bytes};
}

/// Point-to-point links from this rank to the others. Messages between two ranks arrive in order.
class Links {
 public:
  static constexpr int nobody = -1;

  Links(int own_rank, int ranks) : rank(own_rank), size(ranks) {}
  virtual ~Links() = default;

  /// Sends and receives at the same time, and returns when both are done. Either peer may be
  /// `nobody`.
  virtual void transfer(int to, Bytes out, int from, Bytes in) = 0;

  void exchange(Message out, Message in) {
    transfer(out.bytes == 0 ? nobody : out.peer, bytes_at(out.data, out.bytes),
             in.bytes == 0 ? nobody : in.peer, bytes_at(in.data, in.bytes));
  }

  const int rank, size;
  std::vector<std::byte> scratch;
};

/// Reduces every element in the same order, whatever its position and the buffer's size. So the
/// grouping of gradients into buckets does not change any bit of the result.
void all_reduce(Links& links, Buffer buffer, Reduction reduction);

void broadcast(Links& links, Bytes data, int root);
void all_gather(Links& links, const void* mine, Bytes all);

}  // namespace yoke::comm
