#pragma once

// The nodes' watchers form a tree over TCP, with node 0 at its root.

#include <future>
#include <map>
#include <optional>

#include "launcher/watch/link.hpp"
#include "launcher/watch/place.hpp"
#include "rendezvous/gate.hpp"

namespace yoke::watch {

inline constexpr int children_per_node = 8;

inline int parent_node(int node) { return (node - 1) / children_per_node; }

/// Holds one node's links in the tree. Only a peer that has proved that it knows the job step's key
/// becomes a link.
class Tree {
 public:
  /// Throws std::runtime_error if the node has children and cannot listen for them.
  explicit Tree(const Place& place);

  void add_awaited(std::vector<pollfd>& descriptors) const;

  /// Advances the connections that are being made. Call it after each poll.
  void connect();

  /// Returns whether connect() should be called again soon.
  [[nodiscard]] bool is_dialling() const { return dialled_.valid(); }

  Link parent;
  std::map<int, Link> children;  ///< The key is the node.

 private:
  std::optional<rendezvous::Gate> gate_;
  std::future<Link> dialled_;
};

}  // namespace yoke::watch
