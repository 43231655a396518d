// This library is preloaded as a mock of NCCL and the CUDA runtime, on host memory. It checks how
// yoke calls them, and proves nothing about how the real ones behave. Only the unique id comes from
// the real NCCL.
//
// The ranks share a file under $STAND_IN_DIR that is named after the id. Streams are real queues,
// so a missing wait shows up as a wrong result. STAND_IN_FAULT may be init-hangs, plain-init-waits,
// collective-hangs, async-error, finalize-hangs or abort-hangs (with collective-hangs). With
// ucx-silent, UCX loses the one-byte messages of a barrier.

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstring>
#include <fstream>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/comm/reduce.hpp"

using namespace std::chrono_literals;

struct CUevent_st {
  std::shared_future<void> passed;
};
struct CUstream_st {
  std::shared_future<void> idle;
};

struct ncclComm {
  static constexpr int most_ranks = 16;
  struct Shared {
    std::array<std::atomic<long>, most_ranks> arrived, registered;
    /// A sender posts its bytes and then its peer plus one, which the peer clears.
    std::array<std::atomic<long>, most_ranks> posted_bytes, posted_for;
    std::array<std::array<long, 3>, most_ranks> call;
    std::array<std::array<char, 128 << 20>, most_ranks> data;  ///< The file is sparse.
  };
  Shared* shared = nullptr;
  int rank = 0, size = 0;
  std::atomic<int> polls_left = 0;  ///< The last call stays in progress for this many polls.
  std::atomic<bool> failed = false;
  int collectives = 0;
  bool blocking = false;
};

namespace {

std::mutex mutex;
CUstream_st default_stream;
int current_device = 0;
std::atomic<bool> capturing = false;

/// The send and the receive of the open group, which start together when it ends.
struct {
  bool is_open = false;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::function<void()> send, receive;
} group;

std::string variable(const char* name) {
  return std::getenv(name) == nullptr ? "" : std::getenv(name);
}
bool has_fault(const char* name) {
  return variable("STAND_IN_FAULT").find(name) != std::string::npos;
}
void log(const std::string& line) {
  std::ofstream(variable("STAND_IN_DIR") + "/log", std::ios::app) << line + '\n';
}

void require(bool holds, const char* rule) {
  if (holds) return;
  log(std::string("BROKEN: ") + rule);
  _exit(99);
}

std::shared_future<void> enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(mutex);
  auto& idle = (stream == nullptr ? default_stream : *stream).idle;
  std::packaged_task<void()> task([before = idle, work = std::move(work)]() mutable {
    if (before.valid()) std::exchange(before, {}).wait();
    work();
  });
  idle = task.get_future().share();
  std::thread(std::move(task)).detach();
  return idle;
}

bool all_reached(const ncclComm& comm, long round) {
  for (int rank = 0; rank < comm.size; ++rank) {
    if (comm.shared->arrived[rank] < round) return false;
  }
  return true;
}

void barrier(ncclComm& comm) {
  for (const long round = ++comm.shared->arrived[comm.rank]; !all_reached(comm, round);) {
    std::this_thread::sleep_for(100us);
  }
}

/// As NVLS does, a captured collective registers its buffer in an all-gather that cannot be
/// aborted.
void register_buffer(ncclComm& comm) {
  if (variable("NCCL_GRAPH_REGISTER") == "0") return;
  const long round = ++comm.shared->registered[comm.rank];
  for (int rank = 0; rank < comm.size; ++rank) {
    while (comm.shared->registered[rank] < round) std::this_thread::sleep_for(100us);
  }
}

ncclResult_t collective(ncclComm_t comm, cudaStream_t stream, std::array<long, 3> call,
                        const void* mine, std::size_t bytes, std::function<void()> combine) {
  require(comm->polls_left == 0, "no call while another is in progress");
  require(bytes <= comm->shared->data[0].size(), "the stand-in's size limit");
  if (capturing) {
    register_buffer(*comm);
    return ncclSuccess;  // The graph is never replayed.
  }
  const bool faulty = ++comm->collectives > 3;
  comm->failed = faulty && comm->rank == 1 && has_fault("async-error");
  enqueue(stream, [=, hangs = comm->failed || (faulty && has_fault("collective-hangs")),
                   combine = std::move(combine)] {
    std::this_thread::sleep_for(hangs ? 1h : 200us);
    comm->shared->call[comm->rank] = call;
    std::memcpy(comm->shared->data[comm->rank].data(), mine, bytes);
    barrier(*comm);
    require(comm->shared->call[0] == call, "every rank makes the same call");
    combine();
    barrier(*comm);
  });
  if (comm->blocking) return ncclSuccess;
  comm->polls_left = 2;
  return ncclInProgress;
}

}  // namespace

extern "C" void* ucp_tag_send_nbx(void* endpoint, const void* data, std::size_t bytes,
                                  std::uint64_t tag, const void* request) {
  static const auto real =
      reinterpret_cast<decltype(&ucp_tag_send_nbx)>(dlsym(RTLD_NEXT, "ucp_tag_send_nbx"));
  if (bytes == 1 && has_fault("ucx-silent")) return nullptr;
  return real(endpoint, data, bytes, tag, request);
}

// NVIDIA's headers declare these functions, with their own names for the parameters.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0, "the communicator does not block");
  require(std::string_view(id.internal, sizeof id).find_first_not_of('\0') != std::string::npos,
          "the id is not empty");
  const auto name = std::hash<std::string_view>()({id.internal, sizeof id});
  const int file =
      open(fmt::format("{}/{}", variable("STAND_IN_DIR"), name).c_str(), O_RDWR | O_CREAT, 0600);
  require(ftruncate(file, sizeof(ncclComm::Shared)) == 0, "STAND_IN_DIR is a folder");
  auto* shared = static_cast<ncclComm::Shared*>(
      mmap(nullptr, sizeof(ncclComm::Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  require(shared->arrived[rank]++ == 0, "each rank joins once");
  log(fmt::format("init rank={} size={} device={} id={}", rank, size, current_device, name));
  log("NCCL_GRAPH_REGISTER=" + variable("NCCL_GRAPH_REGISTER"));
  std::ofstream(variable("NCCL_DEBUG_FILE"), std::ios::app) << "NCCL INFO Using network Socket\n";
  *made = new ncclComm{shared, rank, size, 2};
  return ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  ncclConfig_t config{.blocking = 0};
  ncclCommInitRankConfig(made, size, id, rank, &config);
  while (!all_reached(**made, 1) || has_fault("plain-init-waits")) {
    std::this_thread::sleep_for(100us);
  }
  (*made)->polls_left = 0;
  (*made)->blocking = true;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const std::lock_guard lock(mutex);
  if (comm->polls_left > 0 && all_reached(*comm, 1) && !has_fault("init-hangs")) --comm->polls_left;
  if (comm->polls_left > 0) {
    *state = ncclInProgress;
  } else if (comm->failed) {
    *state = ncclRemoteError;
  } else {
    *state = ncclSuccess;
  }
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* mine, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  using enum yoke::DataType;
  const std::map<int, yoke::DataType> types{{ncclUint8, uint8},
                                            {ncclInt64, int64},
                                            {ncclBfloat16, bfloat16},
                                            {ncclFloat32, float32},
                                            {ncclFloat64, float64}};
  const std::map<int, yoke::Reduction> reductions{{ncclSum, yoke::Reduction::sum},
                                                  {ncclMin, yoke::Reduction::min},
                                                  {ncclMax, yoke::Reduction::max}};
  const auto own_type = types.at(type);
  const auto reduction = reductions.at(op);
  const auto bytes = count * yoke::comm::size_of(own_type);
  return collective(comm, stream, {static_cast<long>(count), type, op}, mine, bytes, [=] {
    std::memcpy(out, comm->shared->data[0].data(), bytes);
    for (int rank = 1; rank < comm->size; ++rank) {
      yoke::comm::reduce({out, count, own_type}, comm->shared->data[rank].data(), reduction);
    }
  });
}

ncclResult_t ncclBroadcast(const void* mine, void* out, size_t bytes, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective(comm, stream, {static_cast<long>(bytes), type, 100 + root}, mine, bytes,
                    [=] { std::memcpy(out, comm->shared->data[root].data(), bytes); });
}

ncclResult_t ncclAllGather(const void* mine, void* out, size_t bytes, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective(comm, stream, {static_cast<long>(bytes), type, -1}, mine, bytes, [=] {
    for (int rank = 0; rank < comm->size; ++rank) {
      std::memcpy(static_cast<char*>(out) + rank * bytes, comm->shared->data[rank].data(), bytes);
    }
  });
}

ncclResult_t ncclGroupStart() {
  group = {true, nullptr, nullptr, [] {}, [] {}};
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, size_t bytes, ncclDataType_t, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require(group.is_open, "a send is in a group");
  group.comm = comm;
  group.stream = stream;
  group.send = [=] {
    std::memcpy(comm->shared->data[comm->rank].data(), data, bytes);
    comm->shared->posted_bytes[comm->rank] = static_cast<long>(bytes);
    comm->shared->posted_for[comm->rank] = peer + 1;
  };
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* data, size_t bytes, ncclDataType_t, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require(group.is_open, "a receive is in a group");
  group.comm = comm;
  group.stream = stream;
  group.receive = [=] {
    while (comm->shared->posted_for[peer] != comm->rank + 1) std::this_thread::sleep_for(100us);
    require(std::cmp_equal(comm->shared->posted_bytes[peer].load(), bytes), "the sizes match");
    std::memcpy(data, comm->shared->data[peer].data(), bytes);
    comm->shared->posted_for[peer] = 0;
  };
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  auto* comm = group.comm;
  require(std::exchange(group.is_open, false) && comm != nullptr, "a group has work");
  require(comm->polls_left == 0, "no call while another is in progress");
  enqueue(group.stream, [comm, send = group.send, receive = group.receive] {
    send();
    receive();
    while (comm->shared->posted_for[comm->rank] != 0) std::this_thread::sleep_for(100us);
  });
  comm->polls_left = 2;
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  log(fmt::format("abort rank={}", comm->rank));
  if (has_fault("abort-hangs")) std::this_thread::sleep_for(1h);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  // The real one waits like this for a CUDA graph that holds its collectives.
  comm->polls_left = has_fault("finalize-hangs") ? INT_MAX : 2;
  return ncclInProgress;
}
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  require(comm->polls_left == 0, "no call while another is in progress");
  log(fmt::format("destroy rank={}", comm->rank));
  return ncclSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = ncclComm::most_ranks;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetByPCIBusId(int*, const char*) { return cudaErrorInvalidDevice; }
cudaError_t cudaDeviceGetPCIBusId(char* id, int room, int device) {
  *fmt::format_to_n(id, room - 1, "{}", device).out = 0;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return cudaSuccess;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaMalloc(void** data, size_t bytes) {
  *data = std::calloc(bytes, 1);
  return cudaSuccess;
}
cudaError_t cudaMallocHost(void** data, size_t bytes) { return cudaMalloc(data, bytes); }
cudaError_t cudaFree(void*) { return cudaSuccess; }  // the real one waits for all streams
cudaError_t cudaFreeHost(void*) { return cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = new CUstream_st;
  return cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  capturing = true;
  return cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t*) {
  capturing = false;
  return cudaSuccess;
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  enqueue(stream, [] {}).wait();
  return cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->passed = enqueue(stream, [] {});
  return cudaSuccess;
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->passed.wait_for(0s) == std::future_status::ready ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return enqueue(stream, [passed = event->passed] { passed.wait(); }), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  enqueue(stream, [=] {
    std::this_thread::sleep_for(500us);
    if (bytes > 0) std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
