// yoke-network-test [--cpu]
//
// This is the part of yoke doctor that needs ranks. It is a separate program because it may hang or
// be killed, and the doctor must still report. Rank 0 prints JSON with the all-reduce times, each
// node's bandwidths, NCCL's network there and the node's YOKE_FINDINGS.

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <iostream>

#include "base/text.hpp"
#include "runtime/comm/gpu_backend.hpp"
#include "runtime/comm/ucx_transport.hpp"
#include "yoke/telemetry.hpp"

namespace {

using namespace yoke;
using namespace std::chrono_literals;
using nlohmann::json;

constexpr auto stall_timeout = 30s;

/// Holds floats on the rank's compute device, with a copy on the host.
class Values {
 public:
  Values(const World& world, std::size_t count)
      : gpu_(world.cuda_device() ? &comm::load_gpu_backend() : nullptr),
        host_(count),
        device_(gpu_ != nullptr ? gpu_->allocate(bytes()) : std::make_shared<float[]>(count)) {}

  std::vector<float>& host() { return host_; }
  Buffer buffer() { return {device_.get(), host_.size()}; }
  [[nodiscard]] std::size_t bytes() const { return host_.size() * sizeof(float); }
  void upload() { copy(device_.get(), host_.data()); }
  void download() { copy(host_.data(), device_.get()); }

 private:
  void copy(void* to, const void* from) {
    if (gpu_ != nullptr) {
      gpu_->copy(to, from, bytes());
    } else {
      std::memcpy(to, from, bytes());
    }
  }

  comm::GpuBackend* gpu_;
  std::vector<float> host_;
  std::shared_ptr<void> device_;
};

/// Checks every element of one all-reduce, and then returns the mean seconds of `repeats` more.
double time_all_reduce(World& world, std::size_t count, int repeats) {
  Values values(world, count);
  const auto part = [](std::size_t i) { return static_cast<float>(i % 251); };
  for (std::size_t i = 0; i < count; ++i) {
    values.host()[i] = part(i) + static_cast<float>(world.rank() % 7);
  }
  float offsets = 0;
  for (int rank = 0; rank < world.size(); ++rank) offsets += static_cast<float>(rank % 7);
  values.upload();
  world.device().all_reduce(values.buffer(), Reduction::sum, nullptr);
  values.download();
  for (std::size_t i = 0; i < count; ++i) {
    const float right = part(i) * static_cast<float>(world.size()) + offsets;
    if (values.host()[i] != right) {
      throw std::runtime_error(
          fmt::format("element {} of an all-reduce is {}, not {}", i, values.host()[i], right));
    }
  }
  std::ranges::fill(values.host(), 0);
  values.upload();
  world.device().barrier();
  const double start = seconds_now();
  for (int i = 1; i < repeats; ++i) world.device().start_sum(values.buffer(), nullptr);
  world.device().all_reduce(values.buffer(), Reduction::sum, nullptr);
  if (world.cuda_device()) world.device().barrier();
  double seconds = (seconds_now() - start) / repeats;
  world.host().all_reduce({&seconds, 1, DataType::float64}, Reduction::max, nullptr);
  return seconds;
}

/// Returns the host-to-device bandwidth in bytes per second, as the best of several copies.
double copy_speed(World& world) {
  Values values(world, 8 << 20);
  // A copy on the CPU is timed in CPU time, because load from other processes is not a fault of the
  // node.
  const auto now = [&] {
    return world.cuda_device() ? seconds_now() : static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  };
  double shortest = INFINITY;
  for (int round = 0; round < 6; ++round) {
    const double start = now();
    values.upload();
    shortest = std::min(shortest, now() - start);
  }
  return static_cast<double>(values.bytes()) / std::max(shortest, 1e-6);
}

double exchange_speed(comm::UcxTransport& transport, int rank, int peer) {
  std::vector<char> out(2 << 20);
  std::vector<char> in(out.size());
  double shortest = INFINITY;
  for (int round = 0; round < 6; ++round) {
    const double start = seconds_now();
    comm::UcxTransport::Transfer sending;
    comm::UcxTransport::Transfer receiving;
    transport.receive(peer, in.data(), in.size(), receiving);
    transport.send(peer, rank, out.data(), out.size(), sending);
    // If this loop hangs, the world's health monitor reports this rank as stuck.
    while (!sending.done || !receiving.done) {
      if (!transport.progress()) transport.sleep(10ms);
    }
    if (sending.status != UCS_OK || receiving.status != UCS_OK) {
      throw CommunicationError(fmt::format("the link to rank {} failed", peer));
    }
    if (round > 0) shortest = std::min(shortest, seconds_now() - start);
  }
  return static_cast<double>(out.size()) / shortest;
}

/// Returns this node's link bandwidth in bytes per second. A collective cannot show which node is
/// slow, because one straggler slows all. So the nodes' first ranks form a ring and time its links
/// pair by pair. A node's bandwidth is the better of its two links. Returns 0 on other ranks, and
/// with fewer than three nodes.
double link_speed(World& world, const std::vector<int>& leaders) {
  const auto count = std::ssize(leaders);
  if (count < 3 || world.host().backend() != "ucx") return 0;
  comm::UcxTransport transport(comm::UcxTransport::Kind::fast);
  std::vector<comm::UcxTransport::Peer> peers;
  for (auto& address : world.gather(transport.address())) peers.push_back({std::move(address)});
  transport.set_peers(std::move(peers));
  double best = 0;
  for (int turn = 0; turn < 3; ++turn) {
    for (std::ptrdiff_t link = 0; link < count; ++link) {
      const int first = leaders[link];
      const int second = leaders[(link + 1) % count];
      // The links that are timed in the same turn have no node in common.
      const auto turn_of_link = link == count - 1 ? 2 : link % 2;
      if (turn != turn_of_link) continue;
      if (world.rank() != first && world.rank() != second) continue;
      best = std::max(best, exchange_speed(transport, world.rank(), first + second - world.rank()));
    }
    world.host().barrier();
  }
  return best;
}

/// NCCL has no call that names its network, but logs it. This returns the path of that log, which
/// is a file in memory.
std::string capture_nccl_log() {
  auto path = fmt::format("/proc/self/fd/{}", memfd_create("nccl", MFD_CLOEXEC));
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "INIT,NET", 1);
  setenv("NCCL_DEBUG_FILE", path.c_str(), 1);
  return path;
}

std::string nccl_network(const std::string& log_path) {
  constexpr std::string_view mark = "Using network ";
  const auto log = read_file(log_path).value_or("");
  const auto at = log.rfind(mark);
  if (at == std::string::npos) return "";
  return log.substr(at + mark.size(), log.find('\n', at) - at - mark.size());
}

bool has_rdma() {
  std::error_code error;
  return !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
}

int test(World& world, const std::string& nccl_log) {
  const auto& members = world.members();
  std::vector<int> leaders;
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto same_node = [&](int leader) { return members[leader].node == members[rank].node; };
    if (std::ranges::none_of(leaders, same_node)) leaders.push_back(rank);
  }
  world.progress("the all-reduce", 0);
  const std::size_t count = world.cuda_device() ? 32 << 20 : 4 << 20;
  json result{{"ranks", world.size()},
              {"backend", world.device().backend()},
              {"bytes", count * sizeof(float)}};
  result["latency_seconds"] = time_all_reduce(world, 2, 100);
  result["seconds"] = time_all_reduce(world, count, world.cuda_device() ? 20 : 3);
  world.progress("the test of each node", 0);
  const char* findings = std::getenv("YOKE_FINDINGS");
  json mine{{"host", members[world.rank()].host},
            {"findings", findings == nullptr ? "" : findings}};
  mine["nccl_network"] = nccl_network(nccl_log);
  mine["has_rdma"] = has_rdma();
  mine["copy_speed"] = copy_speed(world);
  mine["link_speed"] = link_speed(world, leaders);
  for (const auto& theirs : world.gather(mine.dump())) {
    result["members"].push_back(json::parse(theirs));
  }
  if (world.rank() == 0) std::cout << result << '\n';
  return 0;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  const auto nccl_log = capture_nccl_log();
  return run({argc > 1 ? Device::cpu : Device::automatic, stall_timeout},
             [&](World& world) { return test(world, nccl_log); });
}
