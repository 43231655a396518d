#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "yoke/communicator.hpp"

namespace yoke::comm {

/// One direction of an exchange. Nothing travels if it has no bytes.
struct Message {
  int peer = 0;
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// A communicator whose ranks can also send to each other. All of yoke's own are such groups.
class Group : public Communicator {
 public:
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// Sends and receives at the same time, so two ranks may both call it for each other. The peers
  /// must make matching calls, in the same order. It is ordered with `stream` as a collective is.
  virtual void exchange(Message out, Message in, Stream stream) = 0;
};

/// Sends `out` to a peer unless it is empty, and returns the peer's text if it `receives`. The
/// group is for host memory.
std::string exchange_text(Group& hosts, int peer, std::string out, bool receives);

/// Returns the group of some `ranks` of a group for host memory. They must include this rank, and
/// are numbered in their order. It shares the links of `whole`, which must outlive it.
std::unique_ptr<Group> host_subgroup(Group& whole, std::vector<int> ranks);

}  // namespace yoke::comm
