#include "runtime/bootstrap/joined_world.hpp"

#include <array>
#include <map>

#include "base/text.hpp"
#include "runtime/health/stop_signals.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::bootstrap {

JoinedWorld::JoinedWorld(StartedRank started, std::chrono::seconds timeout)
    : counters_(timeout), started_(std::move(started)), communicators_(started_, counters_) {
  Words names;
  std::map<std::string, int> first_ranks;
  for (const auto& other : started_.ranks) {
    const auto number = static_cast<int>(members_.size());
    names.push_back(name_of(number, other.member));
    members_.push_back(other.member);
    members_.back().machine = first_ranks.emplace(other.machine, number).first->second;
  }
  const auto abort_gpu = [gpu = started_.gpu.backend] {
    if (gpu != nullptr) gpu->abort();
  };
  const auto limit = to_count(value_of(current_environment(), slurm::silence_variable));
  const auto silence = limit ? std::min(timeout, std::chrono::seconds(*limit)) : timeout;
  monitor_ = std::make_unique<health::Monitor>(
      health::Monitor::Setup{started_.rank, names, std::move(started_.heartbeats), abort_gpu,
                             silence},
      counters_);
}

// The monitor must outlive the GPU's work, and UCX must outlive the monitor's last heartbeats.
JoinedWorld::~JoinedWorld() { communicators_.close_gpu(); }

void JoinedWorld::connect() {
  if (communicators_.connect([this](const std::string& what) { fail(what, true); })) return;
  say("warning: UCX cannot connect the ranks, so NCCL carries everything, and a failed rank may "
      "not be named");
}

void JoinedWorld::skip_unwinding() {
  if (started_.gpu.backend != nullptr) started_.gpu.backend->leave_open();
}

ncclComm* JoinedWorld::open_nccl() {
  auto* gpu = started_.gpu.backend;
  std::string id;
  together([&] {
    if (gpu == nullptr) {
      throw std::invalid_argument(
          "NCCL needs GPUs, and these ranks compute on CPUs; add --gres=gpu:N");
    }
    if (!nccl_can_serve(started_.ranks)) {
      throw std::invalid_argument(
          "NCCL needs a whole GPU for each rank, and these ranks share one or hold MIG slices");
    }
    if (rank() == 0) id = gpu->unique_id();
  });
  return gpu->open_plain(broadcast(id), rank(), size(), counters_);
}

bool JoinedWorld::supervise(bool on) {
  const bool was = counters_.supervised.exchange(on);
  if (on && !was) health::catch_stop_signals();
  if (was && !on) health::release_stop_signals();
  return was;
}

void JoinedWorld::together(const std::function<void()>& work) {
  // One minimum over the ranks finds the first that failed, its status, and whether all failed.
  constexpr std::int64_t statuses = 256;
  std::array<std::int64_t, 2> outcome{size() * statuses, 0};
  std::string message;
  try {
    work();
  } catch (const std::exception& error) {
    message = error.what();
    outcome = {rank() * statuses + status_for(error), 1};
  }
  host().all_reduce({outcome.data(), outcome.size(), DataType::int64}, Reduction::min, nullptr);
  const auto culprit = static_cast<int>(outcome[0] / statuses);
  if (culprit == size()) return;
  // Rank 0 works for all, so its errors are the job's and need no name.
  const bool of_the_job = outcome[1] == 1 || culprit == 0;
  std::string cause;
  if (rank() == culprit) {
    cause = of_the_job ? message : name_of(culprit, members_[culprit]) + ": " + message;
    yoke::say(cause);
  }
  stop_for(*this, static_cast<int>(outcome[0] % statuses), cause);
}

void JoinedWorld::progress(const char* activity, std::int64_t step) {
  counters_.set_activity(activity, step);
  progress();
}

int JoinedWorld::stop_signal() const { return health::last_stop_signal(); }

}  // namespace yoke::bootstrap
