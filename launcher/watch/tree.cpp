#include "launcher/watch/tree.hpp"

#include "base/text.hpp"
#include "slurm/background.hpp"
#include "slurm/site.hpp"

namespace yoke::watch {
namespace {

using namespace std::chrono_literals;

rendezvous::GateAddress gate_of(const Place& place, int node) {
  return {slurm::address_of_node(place.nodes.at(node), place.environment),
          place.key.substr(place.key.find(':') + 1), "watcher " + std::to_string(node),
          to_count(value_of(place.environment, "MASTER_PORT")).value_or(0)};
}

/// Tries for as long as the process lives.
Link dial(const Place& place) {
  const auto gate = gate_of(place, parent_node(place.node));
  for (auto pause = 5ms;; pause = std::min(pause * 3 / 2, 1000ms)) {
    if (auto link = rendezvous::call(gate, place.node)) return link;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

Tree::Tree(const Place& place) {
  if (place.node > 0) dialled_ = slurm::in_background([place] { return dial(place); });
  std::size_t child_count = 0;
  for (int node = 1; node < std::ssize(place.nodes); ++node) {
    if (parent_node(node) == place.node) ++child_count;
  }
  if (child_count > 0) gate_.emplace(gate_of(place, place.node), child_count);
}

void Tree::add_awaited(std::vector<pollfd>& descriptors) const {
  if (gate_) gate_->add_awaited(descriptors);
  descriptors.push_back(parent.awaited());
  for (const auto& [node, link] : children) descriptors.push_back(link.awaited());
}

void Tree::connect() {
  if (is_dialling() && dialled_.wait_for(0s) == std::future_status::ready) parent = dialled_.get();
  if (gate_) gate_->admit(children);
}

}  // namespace yoke::watch
