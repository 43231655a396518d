#pragma once

#include <nccl.h>

#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/comm/cuda/handles.hpp"
#include "runtime/comm/gpu_backend.hpp"

namespace yoke::comm::cuda {

std::string explain(const char* doing, ncclResult_t result);
std::string explain_time_out(const char* doing, const health::Pulse& pulse);

/// Collectives run on a stream of their own, which forks from the caller's and rejoins it. The host never waits for
/// them, so a watchdog thread holds their deadline.
class NcclCommunicator : public Communicator {
 public:
  NcclCommunicator(const ncclUniqueId& id, int rank, int size, int device, health::Pulse& pulse, Fail fail);
  ~NcclCommunicator() override;

  void all_reduce(Buffer buffer, Reduction reduction, Stream stream) override;
  void broadcast(void* data, std::size_t bytes, int root, Stream stream) override;
  void all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) override;
  void barrier() override;
  void start_sum(Buffer buffer, Stream stream) override;
  [[nodiscard]] std::string_view backend() const override { return "nccl"; }
  void replay(const std::function<void()>& launch, Stream stream) override;

  void abort();

 private:
  /// A collective is waiting for other ranks when `started` has passed and `ended` has not.
  struct Flight {
    Owned<CUevent_st> started = make_event(), ended = make_event();
  };

  void start_all_reduce(Buffer buffer, Reduction reduction, Stream stream);
  void launch(Stream stream, const std::function<ncclResult_t()>& collective);
  void fly(cudaStream_t stream, const std::function<void()>& start);
  void rejoin(Stream stream);
  void call(const char* doing, const std::function<ncclResult_t()>& function);
  ncclResult_t state();
  void watch(const std::stop_token& stop);

  int device_;
  health::Pulse& pulse_;
  Fail fail_;
  Owned<CUstream_st> stream_ = make_urgent_stream();
  Owned<CUevent_st> fork_ = make_event(), join_ = make_event();
  Owned<void> token_ = allocate(1, true);
  bool forked_ = false;

  std::timed_mutex nccl_mutex_;  ///< no thread may be inside NCCL during an abort
  ncclComm_t comm_ = nullptr;

  std::mutex flights_mutex_;
  std::deque<Flight> flights_;
  std::vector<Flight> landed_;
  std::jthread watchdog_;
};

}  // namespace yoke::comm::cuda
