// plan() assigns the cores in four passes:
//
//   1. assign_first_cores() gives each rank one core, as near to its GPU as possible.
//   2. assign_local_cores() hands out the free cores within the ranks' reach, round-robin.
//   3. make_contiguous() swaps cores among ranks with the same reach, so that each has neighbours.
//   4. give_spares() gives the remaining cores to the nearest ranks, for their loader threads.

#include "topology/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <tuple>

#include "base/text.hpp"

namespace yoke::topology {
namespace {

struct CoreState : Core {
  int holders = 0;
  int claims = 0;  ///< This many ranks have the core within reach.
};

struct RankState {
  const Device* gpu = nullptr;
  Path locality;
  Path reach;  ///< This is `locality`, shortened until it includes an available core.
  std::vector<CoreState*> cores;
  std::vector<CoreState*> spares;
};

std::size_t nearness(const Path& a, const Path& b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

bool within(const Core& core, const Path& region) {
  return nearness(core.path, region) == region.size();
}

/// Splits `all` into `parts` nearly equal chunks, and returns the one with the index `part`.
template <class T>
std::vector<T> chunk_of(const std::vector<T>& all, std::size_t part, std::size_t parts) {
  const auto edge = [&](std::size_t i) {
    return all.begin() + static_cast<long>((i * all.size() + parts - 1) / parts);
  };
  return {edge(part), edge(part + 1)};
}

void count_claims(std::vector<CoreState>& cores, const std::vector<RankState*>& ranks) {
  for (auto& core : cores) {
    core.claims =
        static_cast<int>(std::count_if(ranks.begin(), ranks.end(), [&](const RankState* rank) {
          return within(core, rank->reach);
        }));
  }
}

/// Gives the rank the least contended core within its reach that has fewer than `limit` holders.
/// Returns false if there is no such core.
bool take_core(RankState& rank, std::vector<CoreState>& cores, int limit) {
  CoreState* best = nullptr;
  for (auto& core : cores) {
    if (core.holders >= limit || !within(core, rank.reach)) continue;
    if (best == nullptr ||
        std::tie(core.holders, core.claims) < std::tie(best->holders, best->claims)) {
      best = &core;
    }
  }
  if (best == nullptr) return false;
  ++best->holders;
  rank.cores.push_back(best);
  return true;
}

void assign_first_cores(const std::vector<RankState*>& ranks, std::vector<CoreState>& cores) {
  const auto limit = static_cast<int>((ranks.size() + cores.size() - 1) / cores.size());
  count_claims(cores, ranks);
  for (RankState* rank : ranks) take_core(*rank, cores, limit);
  for (RankState* rank : ranks) {
    while (rank->cores.empty()) {
      rank->reach.pop_back();
      take_core(*rank, cores, limit);
    }
  }
}

void assign_local_cores(const std::vector<RankState*>& ranks, std::vector<CoreState>& cores) {
  count_claims(cores, ranks);
  for (bool assigned = true; assigned;) {
    assigned = false;
    for (RankState* rank : ranks) assigned |= take_core(*rank, cores, 1);
  }
}

void make_contiguous(std::vector<RankState>& ranks) {
  std::map<std::pair<Path, Path>, std::vector<RankState*>> peers;
  for (auto& rank : ranks) peers[{rank.locality, rank.reach}].push_back(&rank);
  for (const auto& [where, group] : peers) {
    std::vector<CoreState*> pool;
    for (const RankState* rank : group) {
      pool.insert(pool.end(), rank->cores.begin(), rank->cores.end());
    }
    std::sort(pool.begin(), pool.end());
    // If the ranks share a core, a swap could give it to one rank twice.
    if (std::adjacent_find(pool.begin(), pool.end()) != pool.end()) continue;
    for (std::size_t i = 0; i < group.size(); ++i) {
      group[i]->cores = chunk_of(pool, i, group.size());
    }
  }
}

void give_spares(std::vector<RankState>& ranks, std::vector<CoreState>& cores) {
  std::map<std::vector<RankState*>, std::vector<CoreState*>> by_nearest;
  for (auto& core : cores) {
    if (core.holders > 0) continue;
    std::map<std::size_t, std::vector<RankState*>> by_nearness;
    for (auto& rank : ranks) by_nearness[nearness(core.path, rank.locality)].push_back(&rank);
    by_nearest[by_nearness.rbegin()->second].push_back(&core);
  }
  for (const auto& [group, pool] : by_nearest) {
    for (std::size_t i = 0; i < group.size(); ++i) {
      for (CoreState* core : chunk_of(pool, i, group.size())) group[i]->spares.push_back(core);
    }
  }
}

void spread_nics(const Node& node, const std::vector<RankState>& ranks, Plan& plan) {
  std::map<std::vector<std::string>, std::vector<Placement*>> by_ties;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (ranks[rank].gpu != nullptr) {
      by_ties[nearest_nics(node, *ranks[rank].gpu)].push_back(&plan.ranks[rank]);
    }
  }
  for (const auto& [ties, group] : by_ties) {
    for (std::size_t i = 0; i < group.size() && !ties.empty(); ++i) {
      if (ties.size() >= group.size()) {
        group[i]->nics = chunk_of(ties, i, group.size());
      } else {
        group[i]->nics = {ties[i * ties.size() / group.size()]};
      }
    }
  }
}

std::vector<CoreState> allowed_cores(const Node& node, const Indexes& allowed_cpus) {
  if (node.cores.empty()) {
    throw std::invalid_argument(
        "the topology lists no cores, so ranks cannot be placed; export it whole with lstopo");
  }
  std::vector<CoreState> cores;
  Indexes all;
  for (const auto& core : node.cores) {
    all = united(all, core.cpus);
    auto cpus = common(core.cpus, allowed_cpus);
    if (!cpus.empty()) cores.push_back({{std::move(cpus), core.numa, core.path}});
  }
  if (cores.empty()) {
    throw std::invalid_argument(
        fmt::format("none of the allowed CPUs ({}) is in the topology, which has {}",
                    format_indexes(allowed_cpus), format_indexes(all)));
  }
  return cores;
}

Placement placement_of(const RankState& rank, const std::string& gpu) {
  Placement placement;
  placement.gpu = gpu;
  placement.cores = rank.cores.size();
  for (const CoreState* core : rank.cores) {
    placement.cpus = united(placement.cpus, core->cpus);
    placement.numa = united(placement.numa, {core->numa});
  }
  for (const CoreState* core : rank.spares) {
    placement.spare_cpus = united(placement.spare_cpus, core->cpus);
  }
  return placement;
}

}  // namespace

std::vector<std::string> nearest_nics(const Node& node, const Device& gpu) {
  std::map<std::size_t, std::vector<std::string>> by_nearness;
  for (const auto& nic : node.nics) by_nearness[nearness(nic.path, gpu.path)].push_back(nic.pci);
  if (by_nearness.empty()) return {};
  return by_nearness.rbegin()->second;
}

Plan plan(const Node& node, const std::vector<std::string>& gpus, const Indexes& allowed_cpus) {
  auto cores = allowed_cores(node, allowed_cpus);
  Plan plan;
  plan.cores = cores.size();
  if (gpus.empty()) return plan;

  std::vector<RankState> ranks(gpus.size());
  std::vector<RankState*> narrowest_first;
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    for (const auto& gpu : node.gpus) {
      if (gpu.pci == gpus[rank]) ranks[rank] = {&gpu, gpu.locality, gpu.locality, {}, {}};
    }
    narrowest_first.push_back(&ranks[rank]);
  }
  std::stable_sort(narrowest_first.begin(), narrowest_first.end(),
                   [](const RankState* a, const RankState* b) {
                     return a->locality.size() > b->locality.size();
                   });
  assign_first_cores(narrowest_first, cores);
  assign_local_cores(narrowest_first, cores);
  make_contiguous(ranks);
  give_spares(ranks, cores);

  Indexes far;
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    plan.ranks.push_back(placement_of(ranks[rank], gpus[rank]));
    if (ranks[rank].reach != ranks[rank].locality) far.push_back(static_cast<int>(rank));
  }
  spread_nics(node, ranks, plan);
  if (cores.size() < gpus.size()) {
    plan.warnings.push_back(
        fmt::format("{} ranks share {}", gpus.size(), counted(cores.size(), "core")));
  } else if (!far.empty()) {
    plan.warnings.push_back(fmt::format(
        "no core next to the GPU is free for local rank {}; it runs on the nearest other cores",
        format_indexes(far)));
  }
  return plan;
}

Plan grouped(Plan plan, std::size_t count) {
  if (count == 1) return plan;
  Plan result{{}, {}, plan.cores};
  for (std::size_t i = 0; i < plan.ranks.size(); ++i) {
    const auto& part = plan.ranks[i];
    if (i % count == 0) result.ranks.push_back({part.gpu});
    auto& whole = result.ranks.back();
    // Placements share a core only if each has just that one.
    if (common(whole.cpus, part.cpus).empty()) whole.cores += part.cores;
    whole.cpus = united(whole.cpus, part.cpus);
    whole.spare_cpus = united(whole.spare_cpus, part.spare_cpus);
    whole.numa = united(whole.numa, part.numa);
    for (const auto& nic : part.nics) {
      if (std::ranges::count(whole.nics, nic) == 0) whole.nics.push_back(nic);
    }
  }
  if (plan.cores < result.ranks.size()) {
    result.warnings.push_back(
        fmt::format("{} ranks share {}", result.ranks.size(), counted(plan.cores, "core")));
  }
  return result;
}

}  // namespace yoke::topology
