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

bool has_passed(const Owned<CUevent_st>& event) {
  const auto state = cudaEventQuery(event.get());
  if (state != cudaErrorNotReady) check(state, "run the GPU's work");
  return state == cudaSuccess;
}

}  // namespace

std::string explain(const char* doing, ncclResult_t result) {
  const std::string detail = ncclGetLastError(nullptr);
  return fmt::format("NCCL cannot {}: {}{}", doing, ncclGetErrorString(result), detail.empty() ? "" : ". " + detail);
}

std::string explain_time_out(const char* doing, const health::Pulse& pulse) {
  return fmt::format("NCCL could not {} in {} s; run with NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME", doing,
                     pulse.timeout.count());
}

NcclCommunicator::NcclCommunicator(const ncclUniqueId& id, int rank, int size, int device, health::Pulse& pulse,
                                   Fail fail)
    : device_(device), pulse_(pulse), fail_(std::move(fail)) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  call("connect the ranks", [&] { return ncclCommInitRankConfig(&comm_, size, id, rank, &config); });
  watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

NcclCommunicator::~NcclCommunicator() {
  try {
    check(cudaStreamSynchronize(stream_.get()), "finish the collectives");
    watchdog_ = {};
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

ncclResult_t NcclCommunicator::state() {
  const std::lock_guard lock(nccl_mutex_);
  ncclResult_t result = ncclInvalidUsage;
  const auto asked = comm_ == nullptr ? ncclSuccess : ncclCommGetAsyncError(comm_, &result);
  return asked == ncclSuccess ? result : asked;
}

/// A non-blocking communicator may leave any call in progress, and takes no other until that is done.
void NcclCommunicator::call(const char* doing, const std::function<ncclResult_t()>& function) {
  health::Wait wait(pulse_);
  std::unique_lock lock(nccl_mutex_);
  auto result = function();
  lock.unlock();
  for (int polls = 0; result == ncclInProgress; result = state(), ++polls) {
    if (wait.expired()) throw CommunicationError(explain_time_out(doing, pulse_));
    polls < 1000 ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
  }
  if (result != ncclSuccess) throw CommunicationError(explain(doing, result));
}

void NcclCommunicator::launch(Stream stream, const std::function<ncclResult_t()>& collective) {
  check(cudaSetDevice(device_), "select the GPU");  // this may be one of autograd's threads
  check(cudaEventRecord(fork_.get(), static_cast<cudaStream_t>(stream)), "record an event");
  check(cudaStreamWaitEvent(stream_.get(), fork_.get(), 0), "order two streams");
  forked_ = true;
  const auto start = [&] {
    call("start a collective", [&] { return comm_ == nullptr ? ncclInvalidUsage : collective(); });
  };
  // An event in a graph cannot be queried.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_.get(), &capture), "inspect a stream");
  capture == cudaStreamCaptureStatusNone ? fly(stream_.get(), start) : start();
}

void NcclCommunicator::replay(const std::function<void()>& launch, Stream stream) {
  fly(static_cast<cudaStream_t>(stream), launch);
}

/// Lets the watchdog follow what `start` puts on the stream.
void NcclCommunicator::fly(cudaStream_t stream, const std::function<void()>& start) {
  std::unique_lock lock(flights_mutex_);
  if (landed_.empty()) landed_.emplace_back();
  Flight flight = std::move(landed_.back());
  landed_.pop_back();
  lock.unlock();
  check(cudaEventRecord(flight.started.get(), stream), "record an event");
  start();
  check(cudaEventRecord(flight.ended.get(), stream), "record an event");
  lock.lock();
  flights_.push_back(std::move(flight));
}

void NcclCommunicator::rejoin(Stream stream) {
  if (!std::exchange(forked_, false)) return;
  check(cudaEventRecord(join_.get(), stream_.get()), "record an event");
  check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), join_.get(), 0), "order two streams");
}

void NcclCommunicator::start_all_reduce(Buffer buffer, Reduction reduction, Stream stream) {
  if (buffer.count == 0) return;
  const auto op = reduction == Reduction::sum ? ncclSum : reduction == Reduction::min ? ncclMin : ncclMax;
  launch(stream, [&] {
    return ncclAllReduce(buffer.data, buffer.data, buffer.count, nccl_type(buffer.type), op, comm_, stream_.get());
  });
}

void NcclCommunicator::start_sum(Buffer buffer, Stream stream) { start_all_reduce(buffer, Reduction::sum, stream); }

void NcclCommunicator::all_reduce(Buffer buffer, Reduction reduction, Stream stream) {
  start_all_reduce(buffer, reduction, stream);
  rejoin(stream);
}

void NcclCommunicator::broadcast(void* data, std::size_t bytes, int root, Stream stream) {
  if (bytes > 0) {
    launch(stream, [&] { return ncclBroadcast(data, data, bytes, ncclUint8, root, comm_, stream_.get()); });
  }
  rejoin(stream);
}

void NcclCommunicator::all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) {
  if (bytes > 0) launch(stream, [&] { return ncclAllGather(mine, all, bytes, ncclUint8, comm_, stream_.get()); });
  rejoin(stream);
}

void NcclCommunicator::barrier() {
  all_reduce({token_.get(), 1, DataType::uint8}, Reduction::max, stream_.get());
  check(cudaStreamSynchronize(stream_.get()), "wait for the other ranks");
}

void NcclCommunicator::watch(const std::stop_token& stop) {
  try {
    check(cudaSetDevice(device_), "select the GPU");
    // So that this thread's queries do not spoil another's capture of a graph.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "relax the capture mode");
    std::optional<health::Wait> wait;
    for (; !stop.stop_requested(); std::this_thread::sleep_for(50ms)) {
      if (const auto result = state(); result != ncclSuccess && result != ncclInProgress) {
        throw CommunicationError(explain("finish a collective", result));
      }
      const std::lock_guard lock(flights_mutex_);
      for (; !flights_.empty() && has_passed(flights_.front().ended); flights_.pop_front()) {
        landed_.push_back(std::move(flights_.front()));
        wait.reset();
        ++pulse_.own;
      }
      if (!wait && !flights_.empty() && has_passed(flights_.front().started)) wait.emplace(pulse_);
      if (wait && wait->expired()) {
        throw CommunicationError(fmt::format("a NCCL collective did not finish in {} s", pulse_.timeout.count()));
      }
    }
  } catch (const std::exception& error) {
    fail_(error.what());
  }
}

}  // namespace yoke::comm::cuda
