#include "runtime/bootstrap/communicators.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "runtime/comm/ucx_communicator.hpp"
#include "topology/indexes.hpp"

namespace yoke::bootstrap {
namespace {

bool has_own_cores(const StartedRank& started) {
  const auto& self = started.ranks[started.rank];
  return std::ranges::none_of(started.ranks, [&](const RankInfo& other) {
    return &other != &self && other.machine == self.machine &&
           !topology::common(other.member.cpus, self.member.cpus).empty();
  });
}

}  // namespace

Communicators::Communicators(StartedRank& started, comm::ProgressCounters& counters)
    : started_(started), counters_(counters) {
  const auto size = static_cast<int>(started.ranks.size());
  if (!started.data && size > 1) return;
  ucx_ = comm::ucx_communicator(std::move(started.data), started.rank, size, has_own_cores(started),
                                counters, give_up_ucx_.get_token());
}

bool Communicators::connect(const std::function<void(const std::string&)>& fail) {
  fail_ = fail;
  auto* gpu = started_.gpu.backend;
  const auto size = static_cast<int>(started_.ranks.size());
  if (!nccl_can_serve(started_.ranks)) {
    if (gpu != nullptr) device_ = gpu->through_host(*ucx_, counters_);
    ucx_->barrier();
    return true;
  }
  device_ = gpu->connect(started_.ranks.front().nccl_id, started_.rank, size, counters_, fail);
  host_over_nccl_ = gpu->through_device(*device_, counters_);
  if (!ucx_connects()) return false;
  host_over_nccl_.reset();
  return true;
}

comm::Group& Communicators::split(World& world, const std::vector<int>& ranks) {
  auto* gpu = started_.gpu.backend;
  if (!nccl_can_serve(started_.ranks)) {
    auto& on_host = *subgroups_.emplace_back(comm::host_subgroup(*ucx_, ranks));
    return gpu == nullptr ? on_host
                          : *subgroups_.emplace_back(gpu->through_host(on_host, counters_));
  }
  const auto rank = static_cast<int>(std::ranges::find(ranks, started_.rank) - ranks.begin());
  const auto id = world.gather(rank == 0 ? gpu->unique_id() : "")[ranks.front()];
  const auto size = static_cast<int>(ranks.size());
  return *subgroups_.emplace_back(gpu->connect(id, rank, size, counters_, fail_));
}

void Communicators::close_gpu() {
  while (!subgroups_.empty()) subgroups_.pop_back();
  host_over_nccl_.reset();
  device_.reset();
}

/// Collective over NCCL: returns whether UCX's first collective ends on every rank. It runs on a
/// thread, because UCX may block in connect() for minutes if a firewall drops its packets.
bool Communicators::ucx_connects() {
  std::uint8_t connected = 0;
  if (ucx_) {
    std::packaged_task<void()> trial([ucx = ucx_] { ucx->barrier(); });
    auto outcome = trial.get_future();
    std::thread(std::move(trial)).detach();
    const auto deadline = std::min(counters_.timeout / 2, std::chrono::seconds(20));
    try {
      if (outcome.wait_for(deadline) != std::future_status::ready) {
        // While the thread waits, this rank would count as waiting for others, and never as stuck.
        give_up_ucx_.request_stop();
      } else {
        outcome.get();
        connected = 1;
      }
    } catch (const CommunicationError&) {
      connected = 0;
    }
  }
  host_over_nccl_->all_reduce({&connected, 1, DataType::uint8}, Reduction::min, nullptr);
  return connected != 0;
}

}  // namespace yoke::bootstrap
