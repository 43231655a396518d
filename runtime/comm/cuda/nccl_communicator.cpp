// A collective is launched on the communicator's own stream, after an event that orders it behind
// the caller's stream. Every call but start_sum() then makes the caller's stream wait for it. Two
// more events bracket each collective. The watchdog thread polls them and NCCL's error state, and
// ends the job if a collective fails or passes its deadline.
//
// Caveats: the communicator is non-blocking, so every NCCL call must be polled until it is done.
// Events inside a CUDA graph cannot be queried, so a replay is tracked as a whole. abort() may come
// from another thread at any time, and leaves `comm_` null.

#include "runtime/comm/cuda/nccl_communicator.hpp"

#include <fmt/format.h>

#include <optional>
#include <utility>

namespace yoke::comm::cuda {
namespace {

using namespace std::chrono_literals;

ncclDataType_t nccl_type(DataType type) {
  switch (type) {
    case DataType::uint8:
      return ncclUint8;
    case DataType::int64:
      return ncclInt64;
    case DataType::bfloat16:
      return ncclBfloat16;
    case DataType::float32:
      return ncclFloat32;
    case DataType::float64:
      break;
  }
  return ncclFloat64;
}

ncclRedOp_t nccl_operation(Reduction reduction) {
  if (reduction == Reduction::sum) return ncclSum;
  if (reduction == Reduction::min) return ncclMin;
  return ncclMax;
}

bool has_completed(const Owned<CUevent_st>& event) {
  const auto state = cudaEventQuery(event.get());
  if (state != cudaErrorNotReady) check(state, "run the GPU's work");
  return state == cudaSuccess;
}

}  // namespace

std::string describe_nccl_error(const char* doing, ncclResult_t result) {
  const std::string detail = ncclGetLastError(nullptr);
  return fmt::format("NCCL cannot {}: {}{}", doing, ncclGetErrorString(result),
                     detail.empty() ? "" : ". " + detail);
}

std::string describe_nccl_timeout(const char* doing, const ProgressCounters& counters) {
  return fmt::format(
      "NCCL could not {} in {} s; run with NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME", doing,
      counters.timeout.count());
}

NcclCommunicator::NcclCommunicator(const ncclUniqueId& id, int rank, int size, int device,
                                   ProgressCounters& counters, Fail fail)
    : rank_(rank), size_(size), device_(device), counters_(counters), fail_(std::move(fail)) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  call("connect the ranks",
       [&] { return ncclCommInitRankConfig(&comm_, size, id, rank, &config); });
  watchdog_ = std::jthread([this](const std::stop_token& stop) { run_watchdog(stop); });
}

NcclCommunicator::~NcclCommunicator() {
  try {
    check(cudaStreamSynchronize(stream_.get()), "finish the collectives");
    watchdog_ = {};
    if (!close_) return;
    call("close", [&] { return ncclCommFinalize(comm_); });
    const std::lock_guard lock(nccl_mutex_);
    if (comm_ != nullptr) ncclCommDestroy(std::exchange(comm_, nullptr));
  } catch (const std::exception&) {
    return;  // the work is done, and the process is about to end
  }
}

void NcclCommunicator::abort() {
  const std::unique_lock lock(nccl_mutex_, 1s);
  if (lock && comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
}

ncclResult_t NcclCommunicator::async_error() {
  const std::lock_guard lock(nccl_mutex_);
  ncclResult_t result = ncclInvalidUsage;
  const auto asked = comm_ == nullptr ? ncclSuccess : ncclCommGetAsyncError(comm_, &result);
  return asked == ncclSuccess ? result : asked;
}

/// Makes an NCCL call and polls until it is done. A non-blocking communicator may leave any call in
/// progress, and accepts no other call until then.
void NcclCommunicator::call(const char* doing, const std::function<ncclResult_t()>& function) {
  CollectiveWait wait(counters_);
  std::unique_lock lock(nccl_mutex_);
  auto result = function();
  lock.unlock();
  for (int polls = 0; result == ncclInProgress; result = async_error(), ++polls) {
    if (wait.expired()) throw CommunicationError(describe_nccl_timeout(doing, counters_));
    if (polls < 1000) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(200us);
    }
  }
  if (result != ncclSuccess) throw CommunicationError(describe_nccl_error(doing, result));
}

void NcclCommunicator::launch(Stream stream, const std::function<ncclResult_t()>& collective) {
  check(cudaSetDevice(device_), "select the GPU");  // this may be one of autograd's threads
  check(cudaEventRecord(fork_.get(), static_cast<cudaStream_t>(stream)), "record an event");
  check(cudaStreamWaitEvent(stream_.get(), fork_.get(), 0), "order two streams");
  forked_ = true;
  const auto start = [&] {
    call("start a collective", [&] { return comm_ == nullptr ? ncclInvalidUsage : collective(); });
  };
  // An event inside a CUDA graph cannot be queried, so a captured collective is not tracked here.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_.get(), &capture), "inspect a stream");
  if (capture == cudaStreamCaptureStatusNone) {
    track(stream_.get(), start);
  } else {
    start();
  }
}

void NcclCommunicator::replay(const std::function<void()>& launch, Stream stream) {
  track(static_cast<cudaStream_t>(stream), launch);
}

/// Brackets the work that `start` puts on the stream with two events, for the watchdog to poll.
void NcclCommunicator::track(cudaStream_t stream, const std::function<void()>& start) {
  std::unique_lock lock(work_mutex_);
  if (reusable_.empty()) reusable_.emplace_back();
  TrackedWork work = std::move(reusable_.back());
  reusable_.pop_back();
  lock.unlock();
  check(cudaEventRecord(work.started.get(), stream), "record an event");
  start();
  check(cudaEventRecord(work.ended.get(), stream), "record an event");
  lock.lock();
  in_flight_.push_back(std::move(work));
}

/// Makes `stream` wait for all collectives that have been launched.
void NcclCommunicator::rejoin(Stream stream) {
  if (!std::exchange(forked_, false)) return;
  check(cudaEventRecord(join_.get(), stream_.get()), "record an event");
  check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), join_.get(), 0),
        "order two streams");
}

void NcclCommunicator::start_all_reduce(Buffer buffer, Reduction reduction, Stream stream) {
  if (buffer.count == 0) return;
  const auto op = nccl_operation(reduction);
  launch(stream, [&] {
    return ncclAllReduce(buffer.data, buffer.data, buffer.count, nccl_type(buffer.type), op, comm_,
                         stream_.get());
  });
}

void NcclCommunicator::start_sum(Buffer buffer, Stream stream) {
  start_all_reduce(buffer, Reduction::sum, stream);
}

void NcclCommunicator::all_reduce(Buffer buffer, Reduction reduction, Stream stream) {
  start_all_reduce(buffer, reduction, stream);
  rejoin(stream);
}

void NcclCommunicator::broadcast(void* data, std::size_t bytes, int root, Stream stream) {
  if (bytes > 0) {
    launch(stream,
           [&] { return ncclBroadcast(data, data, bytes, ncclUint8, root, comm_, stream_.get()); });
  }
  rejoin(stream);
}

void NcclCommunicator::all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) {
  if (bytes > 0) {
    launch(stream,
           [&] { return ncclAllGather(mine, all, bytes, ncclUint8, comm_, stream_.get()); });
  }
  rejoin(stream);
}

// Only in one group do a send and a receive make progress together. The group must be closed even
// after an error.
void NcclCommunicator::exchange(Message out, Message in, Stream stream) {
  const auto send_and_receive = [&] {
    auto result = ncclGroupStart();
    if (result != ncclSuccess) return result;
    const auto is_fine = [&] { return result == ncclSuccess || result == ncclInProgress; };
    if (out.bytes > 0) {
      result = ncclSend(out.data, out.bytes, ncclUint8, out.peer, comm_, stream_.get());
    }
    if (in.bytes > 0 && is_fine()) {
      result = ncclRecv(in.data, in.bytes, ncclUint8, in.peer, comm_, stream_.get());
    }
    const auto closed = ncclGroupEnd();
    return is_fine() ? closed : result;
  };
  if (out.bytes + in.bytes > 0) launch(stream, send_and_receive);
  rejoin(stream);
}

void NcclCommunicator::barrier() {
  all_reduce({barrier_buffer_.get(), 1, DataType::uint8}, Reduction::max, stream_.get());
  check(cudaStreamSynchronize(stream_.get()), "wait for the other ranks");
}

void NcclCommunicator::run_watchdog(const std::stop_token& stop) {
  try {
    check(cudaSetDevice(device_), "select the GPU");
    // In relaxed mode, this thread's queries do not invalidate another thread's CUDA graph capture.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "relax the capture mode");
    std::optional<CollectiveWait> wait;
    for (; !stop.stop_requested(); std::this_thread::sleep_for(50ms)) {
      if (const auto result = async_error(); result != ncclSuccess && result != ncclInProgress) {
        throw CommunicationError(describe_nccl_error("finish a collective", result));
      }
      const std::lock_guard lock(work_mutex_);
      for (; !in_flight_.empty() && has_completed(in_flight_.front().ended);
           in_flight_.pop_front()) {
        reusable_.push_back(std::move(in_flight_.front()));
        wait.reset();
        ++counters_.own;
      }
      if (!wait && !in_flight_.empty() && has_completed(in_flight_.front().started)) {
        wait.emplace(counters_);
      }
      if (wait && wait->expired()) {
        throw CommunicationError(
            fmt::format("a NCCL collective did not finish in {} s", counters_.timeout.count()));
      }
    }
  } catch (const std::exception& error) {
    fail_(error.what());
  }
}

}  // namespace yoke::comm::cuda
