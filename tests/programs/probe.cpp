// A program on libyoke for the system tests: probe MODE [--cuda] [--timeout=SECONDS]
//
//   where        rank 0 prints what every rank was given, and what the kernel says of it, as JSON
//   collectives  checks every collective against arithmetic
//   groups       checks sends round a ring, and a sum among the even and among the odd ranks
//   traffic      prints the most bytes that a rank sent in one large all-reduce
//   loop         all-reduces until it is stopped; each rank first prints its process id
//   save         the same, but takes four seconds to stop
//   linger       all end at once, but for rank 1
//   FAULT        the same, but rank 1 does that after step 3: stall, spin, throw, exit, return,
//   mismatch, starve or be slow

#include <fmt/format.h>
#include <linux/mempolicy.h>
#include <nlohmann/json.hpp>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <ctime>
#include <iostream>
#include <numeric>
#include <thread>

#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/bootstrap/groups.hpp"
#include "tests/programs/device_memory.hpp"
#include "topology/bind.hpp"
#include "yoke/scaling.hpp"
#include "yoke/world.hpp"

namespace {

using namespace yoke;
using namespace std::chrono_literals;

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("wrong result: " + what);
}

int where(World& world) {
  // Only what tests look at, as their logs may be public.
  auto variables = current_environment();
  std::erase_if(variables, [](const auto& variable) {
    const Words wanted{"SLURM",     "YOKE_", "MASTER_", "CUDA_",  "OMP_",
                       "PMIX_RANK", "RANK",  "LOCAL_",  "WORLD_", "GROUP_RANK"};
    return variable.first == "SLURM_JWT" || std::ranges::none_of(wanted, [&](auto& start) {
             return variable.first.starts_with(start);
           });
  });
  int policy = 0;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0);
  const nlohmann::json mine{{"rank", world.rank()},
                            {"size", world.size()},
                            {"cpus", topology::current_cpus()},
                            {"memory_policy", policy},
                            {"env", variables}};
  for (const auto& line :
       world.gather(mine.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace))) {
    if (world.rank() == 0) std::cout << line << '\n';
  }
  return 0;
}

template <class T>
void check_reductions(World& world, DataType type, std::size_t count, T (*make)(int)) {
  const auto value = [&](int rank, std::size_t i) {
    return static_cast<int>((i * 7 + static_cast<std::size_t>(rank) * 3) % 11);
  };
  for (const auto reduction : {Reduction::sum, Reduction::min, Reduction::max}) {
    std::vector<T> mine(count);
    std::vector<T> expected(count);
    for (std::size_t i = 0; i < count; ++i) {
      int all = value(0, i);
      for (int rank = 1; rank < world.size(); ++rank) {
        const int next = value(rank, i);
        if (reduction == Reduction::sum) all += next;
        if (reduction == Reduction::min) all = std::min(all, next);
        if (reduction == Reduction::max) all = std::max(all, next);
      }
      mine[i] = make(value(world.rank(), i));
      expected[i] = make(all);
    }
    DeviceMemory memory(world, mine);
    world.device().all_reduce({memory.data(), count, type}, reduction, memory.stream());
    expect(memory.read<T>() == expected,
           fmt::format("all-reduce of {} of type {}", count, static_cast<int>(type)));
  }
}

void check_copies(World& world, std::size_t count) {
  const auto bytes_of = [&](int rank) {
    std::vector<std::uint8_t> bytes(count);
    Random random({static_cast<std::uint64_t>(rank)});
    for (auto& byte : bytes) byte = random.next();
    return bytes;
  };
  std::vector<std::uint8_t> expected;
  for (int root = 0; root < world.size(); ++root) {
    DeviceMemory memory(world, bytes_of(world.rank()));
    world.device().broadcast(memory.data(), count, root, memory.stream());
    const auto theirs = bytes_of(root);
    expect(memory.read<std::uint8_t>() == theirs,
           fmt::format("broadcast of {} from {}", count, root));
    expected.insert(expected.end(), theirs.begin(), theirs.end());
  }
  DeviceMemory mine(world, bytes_of(world.rank()));
  DeviceMemory all(world, std::vector<std::uint8_t>(expected.size()));
  world.device().all_gather(mine.data(), all.data(), count, all.stream());
  expect(all.read<std::uint8_t>() == expected, fmt::format("all-gather of {}", count));
}

/// Sums that were started are complete after the next call. Over UCX, how they were cut makes no
/// difference at all.
void check_overlap(World& world) {
  std::vector<float> values(70001);
  Random random({static_cast<std::uint64_t>(world.rank())});
  for (auto& value : values) value = static_cast<float>(random.uniform(1, 2));
  DeviceMemory whole(world, values);
  DeviceMemory parts(world, values);
  auto& device = world.device();
  device.all_reduce({whole.data(), values.size()}, Reduction::sum, whole.stream());
  auto* data = static_cast<float*>(parts.data());
  device.start_sum({data, 100}, parts.stream());
  device.start_sum({data + 100, 60000}, parts.stream());
  device.all_reduce({data + 60100, values.size() - 60100}, Reduction::sum, parts.stream());
  const auto sums = parts.read<float>();
  const float tolerance = device.backend() == "ucx" ? 0 : 1e-4;
  expect(std::ranges::equal(sums, whole.read<float>(),
                            [&](float a, float b) { return std::abs(a - b) <= tolerance; }),
         "sums in parts");
  const auto copies =
      world.gather({reinterpret_cast<const char*>(sums.data()), sums.size() * sizeof(float)});
  expect(std::ranges::count(copies, copies[0]) == world.size(), "the same bits on every rank");
}

/// No rank leaves before the last has come.
void check_barrier(World& world) {
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  if (world.rank() == world.size() - 1) std::this_thread::sleep_for(50ms);
  std::int64_t last_in = now();
  world.device().barrier();
  const auto out = now();
  world.host().all_reduce({&last_in, 1, DataType::int64}, Reduction::max, nullptr);
  expect(out >= last_in, "barrier");
}

int collectives(World& world) {
  for (const std::size_t count : {0, 1, 2, 7, 4097, 70001}) {
    check_reductions<float>(world, DataType::float32, count,
                            [](int n) { return static_cast<float>(n); });
    check_reductions<double>(world, DataType::float64, count,
                             [](int n) { return static_cast<double>(n); });
    check_reductions<std::int64_t>(world, DataType::int64, count,
                                   [](int n) { return std::int64_t{n} << 33; });
    check_reductions<std::uint8_t>(world, DataType::uint8, count,
                                   [](int n) { return static_cast<std::uint8_t>(n); });
    check_reductions<std::uint16_t>(world, DataType::bfloat16, count, [](int n) {
      return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(static_cast<float>(n)) >> 16);
    });
    check_copies(world, count);
  }
  check_overlap(world);
  check_barrier(world);
  if (world.rank() == 0) {
    fmt::print("{} ranks agree over {} and {}\n", world.size(), world.device().backend(),
               world.host().backend());
  }
  return 0;
}

int groups(World& world) {
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  constexpr std::size_t count = 300'000;
  DeviceMemory out(world, std::vector<int>(count, world.rank()));
  DeviceMemory in(world, std::vector<int>(count));
  bootstrap::device_group(world).exchange({next, out.data(), count * sizeof(int)},
                                          {previous, in.data(), count * sizeof(int)}, in.stream());
  expect(in.read<int>() == std::vector<int>(count, previous), "a ring of sends");

  std::vector<int> alike;
  for (int rank = world.rank() % 2; rank < world.size(); rank += 2) alike.push_back(rank);
  DeviceMemory sums(world, std::vector<std::int64_t>(count, world.rank()));
  bootstrap::split_world(world, alike)
      .all_reduce({sums.data(), count, DataType::int64}, Reduction::sum, sums.stream());
  const std::int64_t sum = std::reduce(alike.begin(), alike.end());
  expect(sums.read<std::int64_t>() == std::vector(count, sum), "a sum in a group");
  if (world.rank() == 0) fmt::print("the groups agree over {}\n", world.device().backend());
  return 0;
}

int traffic(World& world) {
  std::vector<float> values(1 << 20);
  auto sent = static_cast<std::int64_t>(world.host().bytes_sent());
  world.host().all_reduce({values.data(), values.size()}, Reduction::sum, nullptr);
  sent = static_cast<std::int64_t>(world.host().bytes_sent()) - sent;
  world.host().all_reduce({&sent, 1, DataType::int64}, Reduction::max, nullptr);
  if (world.rank() == 0) {
    fmt::print("{}\n",
               static_cast<double>(sent) / static_cast<double>(values.size() * sizeof(float)));
  }
  return 0;
}

/// Rank 1 gives up its capture before the all-reduce. The ranks then agree to go on without graphs.
int abandon_capture(World& world) {
  DeviceMemory memory(world, std::vector<float>{1});
  const auto all_reduce = [&] {
    world.device().all_reduce({memory.data(), 1}, Reduction::sum, memory.stream());
  };
  std::uint8_t captured = world.rank() == 1 ? 0 : 1;
  memory.capture([&] {
    if (captured != 0) all_reduce();
  });
  world.host().all_reduce({&captured, 1, DataType::uint8}, Reduction::min, nullptr);
  all_reduce();
  fmt::print("captured {}, and the eager sum is {}\n", captured, memory.read<float>()[0]);
  return 0;
}

/// Takes 0.4 s of a CPU, and ten times as long beside a busy process.
void work_at_low_priority() {
  expect(nice(10) >= 0, "nice");
  const auto end = std::clock() + CLOCKS_PER_SEC * 4 / 10;
  while (std::clock() < end) continue;
}

int loop(World& world, const std::string& fault) {
  std::cout << fmt::format("rank {} is process {}\n", world.rank(), getpid()) << std::flush;
  for (int step = 0; step < 6 || (fault != "slow" && fault != "starve"); ++step) {
    // The world must keep a copy, as the messages that name this rank come later.
    std::string activity = "the loop";
    world.progress(activity.c_str(), step);
    activity = "garbage";
    std::this_thread::sleep_for(step == 3 ? 600ms : 5ms);
    const auto does = [&](const char* what) {
      return step == 3 && world.rank() == 1 && fault == what;
    };
    if (does("stall")) std::this_thread::sleep_for(1h);
    while (does("spin")) (void)world.stop_signal();
    if (does("starve")) work_at_low_priority();
    if (does("throw")) throw std::runtime_error("a made-up fault");
    if (does("exit")) _exit(0);
    if (does("return")) return 0;
    for (int i = 0; does("slow") && i < 60; ++i, world.progress()) {
      std::this_thread::sleep_for(100ms);
    }
    DeviceMemory memory(world, std::vector<float>(does("mismatch") ? 2 : 1,
                                                  static_cast<float>(world.stop_signal())));
    world.device().all_reduce({memory.data(), does("mismatch") ? 2U : 1U}, Reduction::max,
                              memory.stream());
    if (memory.read<float>()[0] == 0) continue;
    if (fault == "save") std::this_thread::sleep_for(4s);
    return 75;
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  WorldOptions options{Device::cpu, 60s};
  for (const std::string& word : Words(argv + 1, argv + argc)) {
    if (word == "--cuda") options.device = Device::cuda;
    if (word.starts_with("--timeout=")) {
      options.timeout = std::chrono::seconds(to_count(word.substr(10)).value_or(1));
    }
  }
  const std::string mode = argc > 1 ? argv[1] : "where";
  return run(options, [&](World& world) {
    if (mode == "linger") std::this_thread::sleep_for(world.rank() == 1 ? 1h : 0h);
    if (mode == "linger") return 0;
    if (mode == "where") return where(world);
    if (mode == "collectives") return collectives(world);
    if (mode == "capture") return abandon_capture(world);
    if (mode == "groups") return groups(world);
    if (mode == "traffic") return traffic(world);
    return loop(world, mode);
  });
}
