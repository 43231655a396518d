#pragma once

#include <nccl.h>

#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/comm/cuda/handles.hpp"
#include "runtime/comm/gpu_backend.hpp"

namespace yoke::comm::cuda {

std::string describe_nccl_error(const char* doing, ncclResult_t result);
std::string describe_nccl_timeout(const char* doing, const ProgressCounters& counters);

/// Runs NCCL collectives on a separate stream, which forks from the caller's stream and rejoins it.
/// The host never waits for them, so a watchdog thread enforces their deadline.
class NcclCommunicator : public Group {
 public:
  NcclCommunicator(const ncclUniqueId& id, int rank, int size, int device,
                   ProgressCounters& counters, Fail fail);
  ~NcclCommunicator() override;

  void all_reduce(Buffer buffer, Reduction reduction, Stream stream) override;
  void broadcast(void* data, std::size_t bytes, int root, Stream stream) override;
  void all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) override;
  void barrier() override;
  void start_sum(Buffer buffer, Stream stream) override;
  void exchange(Message out, Message in, Stream stream) override;
  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] std::string_view backend() const override { return "nccl"; }
  void replay(const std::function<void()>& launch, Stream stream) override;

  void abort();
  void leave_open() { close_ = false; }

 private:
  /// A collective is waiting for other ranks while `started` has completed and `ended` has not.
  struct TrackedWork {
    Owned<CUevent_st> started = make_event(), ended = make_event();
  };

  void start_all_reduce(Buffer buffer, Reduction reduction, Stream stream);
  void launch(Stream stream, const std::function<ncclResult_t()>& collective);
  void track(cudaStream_t stream, const std::function<void()>& start);
  void rejoin(Stream stream);
  void call(const char* doing, const std::function<ncclResult_t()>& function);
  ncclResult_t async_error();
  void run_watchdog(const std::stop_token& stop);

  int rank_, size_, device_;
  ProgressCounters& counters_;
  Fail fail_;
  Owned<CUstream_st> stream_ = make_high_priority_stream();
  Owned<CUevent_st> fork_ = make_event(), join_ = make_event();
  Owned<void> barrier_buffer_ = allocate(1, true);
  bool forked_ = false, close_ = true;

  std::timed_mutex nccl_mutex_;  ///< No thread may be inside NCCL during an abort.
  ncclComm_t comm_ = nullptr;

  std::mutex work_mutex_;
  std::deque<TrackedWork> in_flight_;
  std::vector<TrackedWork> reusable_;
  std::jthread watchdog_;
};

}  // namespace yoke::comm::cuda
