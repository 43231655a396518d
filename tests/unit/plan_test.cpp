#include "topology/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "tests/unit/catch.hpp"
#include "yoke/scaling.hpp"

namespace yoke::topology {

namespace {

/// Builds a node of packages, NUMA nodes and cores. CPUs are numbered as in Linux, where the first
/// threads of all cores precede their second threads.
Node make_node(int packages, int numa_each, int cores_each, int threads) {
  Node node;
  const int cores = packages * numa_each * cores_each;
  for (int core = 0; core < cores; ++core) {
    const int numa = core / cores_each;
    node.cores.push_back({{}, numa, {0, 100 + numa / numa_each, 200 + numa, 1000 + core}});
    for (int thread = 0; thread < threads; ++thread) {
      node.cores.back().cpus.push_back(core + thread * cores);
    }
    node.allowed_cpus = united(node.allowed_cpus, node.cores.back().cpus);
  }
  return node;
}

/// Attaches a device to a core's NUMA node, and returns its address. A smaller `depth` attaches it
/// to the package or the whole machine.
std::string attach(std::vector<Device>& devices, const Core& core, int depth = 3, int bridge = 0) {
  Device device{fmt::format("0000:{:02x}:00.{}", devices.size(), bridge),
                "",
                {core.path.begin(), core.path.begin() + depth},
                {}};
  device.path = device.locality;
  device.path.push_back(5000 + bridge);
  return devices.emplace_back(device).pci;
}

Indexes local_cpus(const Node& node, const std::string& pci) {
  const auto& locality = std::ranges::find(node.gpus, pci, &Device::pci)->locality;
  Indexes cpus;
  for (const auto& core : node.cores) {
    if (std::equal(locality.begin(), locality.end(), core.path.begin())) {
      cpus = united(cpus, core.cpus);
    }
  }
  return cpus;
}

struct PlanCase {
  Node node;
  std::vector<std::string> gpus;
  Indexes allowed;
};

PlanCase random_case(std::uint64_t seed) {
  yoke::Random random({seed});
  const auto from_1_to = [&](int most) { return static_cast<int>(1 + random.below(most)); };
  PlanCase c{make_node(from_1_to(3), from_1_to(4), from_1_to(9), from_1_to(3)), {}, {}};
  const auto any_core = [&] { return c.node.cores[random.below(std::ssize(c.node.cores))]; };
  const int sharing = from_1_to(4) == 1 ? from_1_to(4) : 1;
  for (int gpu = from_1_to(12); gpu > 0; --gpu) {
    const auto pci = attach(c.node.gpus, any_core(), std::min(3, from_1_to(8)));
    if (c.gpus.empty() || from_1_to(4) > 1) c.gpus.insert(c.gpus.end(), sharing, pci);
  }
  const int percent = from_1_to(3) == 1 ? 100 : from_1_to(100);
  c.allowed = {any_core().cpus.back()};
  for (const int cpu : c.node.allowed_cpus) {
    if (random.below(100) < percent) c.allowed = united(c.allowed, {cpu});
  }
  return c;
}

void check_use_of_cores(const PlanCase& c, const Plan& result) {
  std::map<int, std::size_t> holders;
  Indexes used;
  for (const auto& rank : result.ranks) {
    REQUIRE(!rank.cpus.empty());
    used = united(used, united(rank.cpus, rank.spare_cpus));
    for (const int cpu : rank.cpus) ++holders[cpu];
    for (const int cpu : rank.spare_cpus) ++holders[cpu];
    Indexes numa;
    for (const auto& core : c.node.cores) {
      const auto mine = common(core.cpus, rank.cpus);
      if (mine.empty()) continue;
      REQUIRE(mine == common(core.cpus, c.allowed));  // A rank gets whole cores.
      numa = united(numa, {core.numa});
    }
    REQUIRE(rank.numa == numa);
  }
  REQUIRE(used == c.allowed);  // The plan uses every allowed CPU and no other.
  for (const auto& [cpu, count] : holders) {
    REQUIRE(count <= (c.gpus.size() + result.cores - 1) / result.cores);
  }
}

void check_locality(const PlanCase& c, const Plan& result) {
  std::map<Indexes, std::vector<std::size_t>> counts_by_locality;
  bool all_local = true;
  for (const auto& rank : result.ranks) {
    const auto local = common(local_cpus(c.node, rank.gpu), c.allowed);
    if (common(rank.cpus, local) == rank.cpus) {
      counts_by_locality[local_cpus(c.node, rank.gpu)].push_back(rank.cores);
      continue;
    }
    all_local = false;
    // A rank gets remote cores only if each local core is the only core of another rank.
    for (const auto& other : result.ranks) {
      if (result.cores >= c.gpus.size() && !common(other.cpus, local).empty()) {
        REQUIRE(common(other.cpus, local).size() <= 3);
      }
      REQUIRE(common(other.spare_cpus, local).empty());
    }
  }
  for (const auto& [cpus, counts] : counts_by_locality) {
    const auto [least, most] = std::minmax_element(counts.begin(), counts.end());
    if (all_local) REQUIRE(*most - *least <= 1);
  }
  if (!all_local || result.cores < c.gpus.size()) REQUIRE(result.warnings.size() == 1);
}

}  // namespace

TEST_CASE("plans of generated nodes and allocations keep the rules") {
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    INFO("seed " << seed);
    const auto c = random_case(seed);
    const auto result = plan(c.node, c.gpus, c.allowed);
    REQUIRE(result.ranks.size() == c.gpus.size());
    check_use_of_cores(c, result);
    check_locality(c, result);
  }
}

TEST_CASE("ranks split the cores next to their GPUs, and the rest are the nearest ranks' spares") {
  auto node = make_node(2, 2, 4, 2);
  const std::vector gpus{attach(node.gpus, node.cores[12]), attach(node.gpus, node.cores[12]),
                         attach(node.gpus, node.cores[0])};
  const auto ranks = plan(node, gpus, node.allowed_cpus).ranks;
  CHECK(format_indexes(ranks[0].cpus) == "12-13,28-29");
  CHECK(format_indexes(ranks[1].cpus) == "14-15,30-31");
  CHECK(format_indexes(ranks[2].cpus) == "0-3,16-19");
  CHECK(format_indexes(ranks[0].spare_cpus) == "8-9,24-25");
  CHECK(format_indexes(ranks[2].spare_cpus) == "4-7,20-23");
  CHECK(ranks[0].numa == Indexes{3});
}

TEST_CASE(
    "a rank with no local core in the allocation gets an even part of the nearest, and one "
    "warning") {
  auto node = make_node(2, 1, 8, 1);
  const std::vector gpus{attach(node.gpus, node.cores[0]), attach(node.gpus, node.cores[8])};
  const auto result = plan(node, gpus, parse_indexes("0-7"));
  CHECK(result.ranks[0].cores == 4);
  CHECK(result.ranks[1].cores == 4);
  REQUIRE(result.warnings.size() == 1);
  CHECK_THAT(result.warnings[0], contains("local rank 1"));
  CHECK_THROWS_WITH(plan(node, gpus, {99}), contains("none of the allowed CPUs (99)"));
}

TEST_CASE("ranks take the NICs behind their own bridge, and spread over ties") {
  auto node = make_node(1, 1, 4, 1);
  const auto& core = node.cores[0];
  const std::vector gpus{attach(node.gpus, core, 3, 1), attach(node.gpus, core, 3, 1),
                         attach(node.gpus, core, 3, 2)};
  const std::vector nics{attach(node.nics, core, 3, 1), attach(node.nics, core, 3, 1),
                         attach(node.nics, core, 3, 2)};
  const auto ranks = plan(node, gpus, node.allowed_cpus).ranks;
  for (std::size_t i = 0; i < ranks.size(); ++i) CHECK(ranks[i].nics == std::vector{nics[i]});
}

TEST_CASE("lists of indexes") {
  CHECK(parse_indexes("8,0-3,2") == Indexes{0, 1, 2, 3, 8});
  CHECK(parse_mask("0x10F") == Indexes{0, 1, 2, 3, 8});
  CHECK(format_indexes({0, 1, 2, 3, 8}) == "0-3,8");
  for (const char* bad : {"3-1", "a", "1,", "-1", "0-1000000000"}) {
    CHECK_THROWS_WITH(parse_indexes(bad), contains(bad));
  }
}

}  // namespace yoke::topology
