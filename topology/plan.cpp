// Cores are dealt like cards: one to each rank (seat), then one at a time while any is within a rank's reach (deal).
// Ranks with the same reach then swap, so that each holds neighbours (tidy). The rest become spares.

#include "topology/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <tuple>

#include "topology/text.hpp"

namespace yoke::topology {
namespace {

struct Slot : Core {
  int holders = 0;
  int claims = 0;  ///< ranks that have it within reach
};

struct Hand {
  const Device* gpu = nullptr;
  Path locality;
  Path reach;  ///< the locality, or the part of it that leads to the nearest free core
  std::vector<Slot*> cores;
  std::vector<Slot*> spares;
};

std::size_t nearness(const Path& a, const Path& b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

bool within(const Core& core, const Path& region) { return nearness(core.path, region) == region.size(); }

/// The `part`-th of `parts` nearly equal runs of `all`.
template <class T>
std::vector<T> run_of(const std::vector<T>& all, std::size_t part, std::size_t parts) {
  const auto edge = [&](std::size_t i) {
    return all.begin() + static_cast<long>((i * all.size() + parts - 1) / parts);
  };
  return {edge(part), edge(part + 1)};
}

void count_claims(std::vector<Slot>& slots, const std::vector<Hand*>& hands) {
  for (auto& slot : slots) {
    slot.claims = static_cast<int>(
        std::count_if(hands.begin(), hands.end(), [&](const Hand* hand) { return within(slot, hand->reach); }));
  }
}

/// Gives the hand the least wanted core within its reach that has fewer than `limit` holders, if there is one.
bool take(Hand& hand, std::vector<Slot>& slots, int limit) {
  Slot* best = nullptr;
  for (auto& slot : slots) {
    if (slot.holders >= limit || !within(slot, hand.reach)) continue;
    if (best == nullptr || std::tie(slot.holders, slot.claims) < std::tie(best->holders, best->claims)) best = &slot;
  }
  if (best == nullptr) return false;
  ++best->holders;
  hand.cores.push_back(best);
  return true;
}

void seat(const std::vector<Hand*>& hands, std::vector<Slot>& slots) {
  const auto limit = static_cast<int>((hands.size() + slots.size() - 1) / slots.size());
  count_claims(slots, hands);
  for (Hand* hand : hands) take(*hand, slots, limit);
  for (Hand* hand : hands) {
    while (hand->cores.empty()) {
      hand->reach.pop_back();
      take(*hand, slots, limit);
    }
  }
}

void deal(const std::vector<Hand*>& hands, std::vector<Slot>& slots) {
  count_claims(slots, hands);
  for (bool dealt = true; dealt;) {
    dealt = false;
    for (Hand* hand : hands) dealt |= take(*hand, slots, 1);
  }
}

void tidy(std::vector<Hand>& hands) {
  std::map<std::pair<Path, Path>, std::vector<Hand*>> peers;
  for (auto& hand : hands) peers[{hand.locality, hand.reach}].push_back(&hand);
  for (const auto& [where, group] : peers) {
    std::vector<Slot*> pool;
    for (const Hand* hand : group) pool.insert(pool.end(), hand->cores.begin(), hand->cores.end());
    std::sort(pool.begin(), pool.end());
    if (std::adjacent_find(pool.begin(), pool.end()) != pool.end()) continue;  // a hand must not get one core twice
    for (std::size_t i = 0; i < group.size(); ++i) group[i]->cores = run_of(pool, i, group.size());
  }
}

void give_spares(std::vector<Hand>& hands, std::vector<Slot>& slots) {
  std::map<std::vector<Hand*>, std::vector<Slot*>> by_nearest;
  for (auto& slot : slots) {
    if (slot.holders > 0) continue;
    std::map<std::size_t, std::vector<Hand*>> by_nearness;
    for (auto& hand : hands) by_nearness[nearness(slot.path, hand.locality)].push_back(&hand);
    by_nearest[by_nearness.rbegin()->second].push_back(&slot);
  }
  for (const auto& [group, pool] : by_nearest) {
    for (std::size_t i = 0; i < group.size(); ++i) {
      for (Slot* slot : run_of(pool, i, group.size())) group[i]->spares.push_back(slot);
    }
  }
}

void spread_nics(const Node& node, const std::vector<Hand>& hands, Plan& plan) {
  std::map<std::vector<std::string>, std::vector<Placement*>> by_ties;
  for (std::size_t rank = 0; rank < hands.size(); ++rank) {
    if (hands[rank].gpu != nullptr) by_ties[nearest_nics(node, *hands[rank].gpu)].push_back(&plan.ranks[rank]);
  }
  for (const auto& [ties, group] : by_ties) {
    for (std::size_t i = 0; i < group.size() && !ties.empty(); ++i) {
      group[i]->nics = ties.size() >= group.size() ? run_of(ties, i, group.size())
                                                   : std::vector{ties[i * ties.size() / group.size()]};
    }
  }
}

std::vector<Slot> allowed_cores(const Node& node, const Indexes& allowed_cpus) {
  if (node.cores.empty()) {
    throw std::invalid_argument("the topology lists no cores, so ranks cannot be placed; export it whole with lstopo");
  }
  std::vector<Slot> slots;
  Indexes all;
  for (const auto& core : node.cores) {
    all = united(all, core.cpus);
    auto cpus = common(core.cpus, allowed_cpus);
    if (!cpus.empty()) slots.push_back({{std::move(cpus), core.numa, core.path}});
  }
  if (slots.empty()) {
    throw std::invalid_argument(fmt::format("none of the allowed CPUs ({}) is in the topology, which has {}",
                                            format_indexes(allowed_cpus), format_indexes(all)));
  }
  return slots;
}

Placement placement_of(const Hand& hand, const std::string& gpu) {
  Placement placement;
  placement.gpu = gpu;
  placement.cores = hand.cores.size();
  for (const Slot* core : hand.cores) {
    placement.cpus = united(placement.cpus, core->cpus);
    placement.numa = united(placement.numa, {core->numa});
  }
  for (const Slot* core : hand.spares) placement.spare_cpus = united(placement.spare_cpus, core->cpus);
  return placement;
}

}  // namespace

std::vector<std::string> nearest_nics(const Node& node, const Device& gpu) {
  std::map<std::size_t, std::vector<std::string>> by_nearness;
  for (const auto& nic : node.nics) by_nearness[nearness(nic.path, gpu.path)].push_back(nic.pci);
  return by_nearness.empty() ? std::vector<std::string>{} : by_nearness.rbegin()->second;
}

Plan plan(const Node& node, const std::vector<std::string>& gpus, const Indexes& allowed_cpus) {
  auto slots = allowed_cores(node, allowed_cpus);
  Plan plan;
  plan.cores = slots.size();
  if (gpus.empty()) return plan;

  std::vector<Hand> hands(gpus.size());
  std::vector<Hand*> narrowest_first;
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    for (const auto& gpu : node.gpus) {
      if (gpu.pci == gpus[rank]) hands[rank] = {&gpu, gpu.locality, gpu.locality, {}, {}};
    }
    narrowest_first.push_back(&hands[rank]);
  }
  std::stable_sort(narrowest_first.begin(), narrowest_first.end(),
                   [](const Hand* a, const Hand* b) { return a->locality.size() > b->locality.size(); });
  seat(narrowest_first, slots);
  deal(narrowest_first, slots);
  tidy(hands);
  give_spares(hands, slots);

  Indexes far;
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    plan.ranks.push_back(placement_of(hands[rank], gpus[rank]));
    if (hands[rank].reach != hands[rank].locality) far.push_back(static_cast<int>(rank));
  }
  spread_nics(node, hands, plan);
  if (slots.size() < gpus.size()) {
    plan.warnings.push_back(fmt::format("{} ranks share {}", gpus.size(), counted(slots.size(), "core")));
  } else if (!far.empty()) {
    plan.warnings.push_back(fmt::format(
        "no core next to the GPU is free for local rank {}; the nearest others are used", format_indexes(far)));
  }
  return plan;
}

}  // namespace yoke::topology
