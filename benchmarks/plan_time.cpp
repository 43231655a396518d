// Times the placement plan for 16 GPUs on a node with 2 packages, 8 NUMA nodes, 128 cores and 256
// threads.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "topology/plan.hpp"

int main() {
  using namespace yoke::topology;
  Node node;
  std::vector<std::string> gpus;
  for (int core = 0; core < 128; ++core) {
    const Path numa{0, 1 + core / 64, 10 + core / 16};
    node.cores.push_back({{core, core + 128}, core / 16, {numa[0], numa[1], numa[2], 100 + core}});
    node.allowed_cpus = united(node.allowed_cpus, node.cores.back().cpus);
    if (core % 8 != 0) continue;
    node.gpus.push_back({gpus.emplace_back(std::to_string(core)), "", numa, numa});
    node.nics.push_back(node.gpus.back());
  }
  std::vector<double> milliseconds;
  while (milliseconds.size() < 101) {
    const auto start = std::chrono::steady_clock::now();
    if (plan(node, gpus, node.allowed_cpus).ranks.back().cores != 8) return 1;
    milliseconds.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::sort(milliseconds.begin(), milliseconds.end());
  fmt::print("256 threads, 16 GPUs: median {:.2f} ms, slowest {:.2f} ms\n", milliseconds[50],
             milliseconds.back());
}
