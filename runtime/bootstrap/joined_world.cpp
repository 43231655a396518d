#include "runtime/bootstrap/joined_world.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <future>
#include <set>

#include "runtime/comm/ucx_communicator.hpp"
#include "runtime/health/stop_signals.hpp"
#include "topology/indexes.hpp"
#include "topology/text.hpp"

namespace yoke::bootstrap {
namespace {

using comm::UcxTransport;

/// Null, with the reason in `error`, if UCX cannot start.
std::unique_ptr<UcxTransport> open_ucx(UcxTransport::Kind kind, std::string& address, std::string& error) {
  try {
    auto transport = std::make_unique<UcxTransport>(kind);
    address = transport->address();
    return transport;
  } catch (const CommunicationError& failure) {
    error = failure.what();
    return nullptr;
  }
}

/// Drops the transport unless every rank has one.
void set_peers(std::unique_ptr<UcxTransport>& transport, const Meeting& meeting, std::string Introduction::* address) {
  std::vector<UcxTransport::Peer> peers;
  for (const auto& rank : meeting.ranks) {
    peers.push_back({rank.*address, rank.machine == meeting.ranks[meeting.rank].machine});
    if (peers.back().address.empty()) transport.reset();
  }
  if (transport) transport->set_peers(std::move(peers));
}

}  // namespace

void JoinedWorld::open_gpu(Device wanted, const Environment& environment, const char* for_cpus, Introduction& self) {
  const auto ordinal = to_count(value_of(environment, "YOKE_DEVICE"));
  if (wanted == Device::cuda && !ordinal) {
    throw std::invalid_argument(
        environment.contains("SLURM_JOB_ID")
            ? "CUDA was asked for, but the step has no GPU; add --gres=gpu:N"
            : "CUDA was asked for, but no GPU is visible; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (wanted == Device::cpu || !ordinal) return;
  try {
    gpu_ = &comm::load_gpu_backend();
    const auto selected = gpu_->select(value_of(environment, "YOKE_GPU"), *ordinal);
    cuda_device_ = selected.ordinal;
    if (!value_of(environment, "CUDA_VISIBLE_DEVICES").starts_with("MIG-")) {
      self.nccl_gpu =
          (environment.contains("NCCL_HOSTID") ? environment.at("NCCL_HOSTID") : self.machine) + selected.pci;
    }
    if (value_of(environment, "RANK") == "0") self.nccl_id = gpu_->unique_id();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("GPU {} was granted and cannot be used. {}. Check the driver with nvidia-smi; to compute on the "
                    "CPU, {}",
                    self.member.gpu, error.what(), for_cpus));
  }
}

JoinedWorld::JoinedWorld(const WorldOptions& options, const Environment& environment, const char* for_cpus)
    : pulse_(options.timeout) {
  auto self = describe_self(environment);
  try {
    open_gpu(options.device, environment, for_cpus, self);
  } catch (const std::exception& error) {
    self.error = error.what();
    self.status = status_for(error);
  }
  std::unique_ptr<UcxTransport> data;
  std::unique_ptr<UcxTransport> heartbeats;
  const bool alone = value_of(environment, "WORLD_SIZE") == "1";
  if (!alone) {
    heartbeats = open_ucx(UcxTransport::Kind::watchful, self.heartbeat_address, self.ucx_error);
    data = open_ucx(UcxTransport::Kind::fast, self.data_address, self.ucx_error);
  }

  meeting_ = meet(self, environment, options.timeout);
  health::catch_stop_signals();
  Words names;
  std::map<std::string, int> machines;
  for (const auto& other : meeting_.ranks) {
    names.push_back(name_of(static_cast<int>(names.size()), other.member));
    members_.push_back(other.member);
    members_.back().machine = machines.emplace(other.machine, members_.size() - 1).first->second;
  }
  set_peers(data, meeting_, &Introduction::data_address);
  set_peers(heartbeats, meeting_, &Introduction::heartbeat_address);
  if (data || alone) ucx_ = comm::ucx_communicator(std::move(data), rank(), size(), has_own_cores(), pulse_);
  const auto abort_gpu = [gpu = gpu_] {
    if (gpu != nullptr) gpu->abort();
  };
  monitor_ = std::make_unique<health::Monitor>(health::Monitor::Setup{rank(), names, std::move(heartbeats), abort_gpu},
                                               pulse_);
}

bool JoinedWorld::has_own_cores() const {
  const auto& self = meeting_.ranks[rank()];
  return std::none_of(meeting_.ranks.begin(), meeting_.ranks.end(), [&](const Introduction& other) {
    return &other != &self && other.machine == self.machine &&
           !topology::common(other.member.cpus, self.member.cpus).empty();
  });
}

bool JoinedWorld::nccl_can_serve() const {
  std::set<std::string> gpus;
  for (const auto& other : meeting_.ranks) gpus.insert(other.nccl_gpu);
  return !gpus.contains("") && gpus.size() == meeting_.ranks.size();
}

/// Collective over NCCL: whether UCX's first collective ends on every rank. One that hangs is left behind.
bool JoinedWorld::ucx_connects() {
  std::uint8_t connected = 0;
  if (ucx_) {
    std::packaged_task<void()> trial([ucx = ucx_.get()] { ucx->barrier(); });
    auto outcome = trial.get_future();
    std::thread(std::move(trial)).detach();
    try {
      if (outcome.wait_for(std::min(pulse_.timeout / 2, std::chrono::seconds(20))) != std::future_status::ready) {
        (void)ucx_.release();
      } else {
        outcome.get();
        connected = 1;
      }
    } catch (const CommunicationError&) {
      connected = 0;
    }
  }
  host_->all_reduce({&connected, 1, DataType::uint8}, Reduction::min, nullptr);
  return connected != 0;
}

void JoinedWorld::connect() {
  const auto& ranks = meeting_.ranks;
  const auto first_with = [&](std::string Introduction::* field) {
    return static_cast<int>(std::find_if(ranks.begin(), ranks.end(), [&](auto& r) { return !(r.*field).empty(); }) -
                            ranks.begin());
  };
  if (const int failed = first_with(&Introduction::error); failed < size()) {
    const bool everywhere = std::none_of(ranks.begin(), ranks.end(), [](auto& other) { return other.error.empty(); });
    stop_for(failed, ranks[failed].error, ranks[failed].status, everywhere);
  }
  if (gpu_ == nullptr || !nccl_can_serve()) {
    if (const int failed = first_with(&Introduction::ucx_error); !ucx_) {
      stop_for(failed, ranks[failed].ucx_error, 1, false);
    }
    if (gpu_ != nullptr) device_ = gpu_->through_host(*ucx_, size(), pulse_);
    return ucx_->barrier();
  }
  device_ = gpu_->connect(ranks.front().nccl_id, rank(), size(), pulse_,
                          [this](const std::string& what) { fail(what, true); });
  host_ = gpu_->through_device(*device_, size(), pulse_);
  if (ucx_connects()) {
    host_.reset();
  } else {
    say("warning: UCX cannot connect the ranks, so NCCL carries everything, and a failed rank may not be named");
  }
}

void JoinedWorld::stop_for(int culprit, const std::string& error, int status, bool everywhere) {
  if (rank() == culprit) yoke::say(everywhere ? error : name_of(culprit, members_[culprit]) + ": " + error);
  if (host_ || ucx_) stop(status);
  std::this_thread::sleep_for(std::chrono::milliseconds(500));  // in place of its barrier
  throw Stopped{status};
}

ncclComm* JoinedWorld::open_nccl() {
  std::string id;
  together([&] {
    if (gpu_ == nullptr)
      throw std::invalid_argument("NCCL needs GPUs, and these ranks compute on CPUs; add --gres=gpu:N");
    if (!nccl_can_serve()) {
      throw std::invalid_argument("NCCL needs a whole GPU for each rank, and these ranks share one or hold MIG slices");
    }
    if (rank() == 0) id = gpu_->unique_id();
  });
  return gpu_->open_plain(broadcast(id), rank(), size(), pulse_);
}

bool JoinedWorld::supervise(bool on) {
  const bool was = pulse_.supervised.exchange(on);
  if (on != was) on ? health::catch_stop_signals() : health::release_stop_signals();
  return was;
}

void JoinedWorld::together(const std::function<void()>& work) {
  std::string message;
  // The first rank that failed and its status, and whether any did not.
  constexpr std::int64_t statuses = 256;
  std::array<std::int64_t, 2> outcome{size() * statuses, 0};
  try {
    work();
  } catch (const std::exception& error) {
    message = error.what();
    outcome = {rank() * statuses + status_for(error), 1};
  }
  host().all_reduce({outcome.data(), outcome.size(), DataType::int64}, Reduction::min, nullptr);
  const auto culprit = static_cast<int>(outcome[0] / statuses);
  // What only rank 0 does, it does for all.
  if (culprit < size()) {
    stop_for(culprit, message, static_cast<int>(outcome[0] % statuses), outcome[1] == 1 || culprit == 0);
  }
}

void JoinedWorld::progress(const char* activity, std::int64_t step) {
  pulse_.activity = activity;
  pulse_.step = step;
  progress();
}

int JoinedWorld::stop_signal() const { return health::last_stop_signal(); }

}  // namespace yoke::bootstrap
