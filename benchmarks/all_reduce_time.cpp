// Usage: all_reduce_time COUNT...
//
// Prints, as JSON, the median seconds that an all-reduce of each COUNT floats takes in host memory.

#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "yoke/telemetry.hpp"

namespace {

double seconds_for(yoke::World& world, std::size_t count) {
  std::vector<float> values(count);
  std::vector<double> times(std::clamp<std::size_t>(30'000'000 / count, 5, 300));
  for (auto& time : times) {
    const double start = yoke::seconds_now();
    world.host().all_reduce({values.data(), count}, yoke::Reduction::sum, nullptr);
    time = yoke::seconds_now() - start;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  return yoke::run({yoke::Device::cpu}, [&](yoke::World& world) {
    std::vector<double> medians;
    for (int i = 1; i < argc; ++i) {
      medians.push_back(seconds_for(world, std::max(std::stoul(argv[i]), 1UL)));
    }
    if (world.rank() == 0) fmt::print("{}\n", medians);
    return 0;
  });
}
