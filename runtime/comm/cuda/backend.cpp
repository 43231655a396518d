#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>

#include "runtime/comm/cuda/nccl_communicator.hpp"
#include "runtime/comm/cuda/staged_communicator.hpp"

namespace yoke::comm::cuda {
namespace {

ncclUniqueId to_nccl_id(const std::string& bytes) {
  ncclUniqueId id{};
  bytes.copy(id.internal, sizeof id.internal);
  return id;
}

class CudaBackend : public GpuBackend {
 public:
  [[nodiscard]] Versions versions() const override {
    Versions found{.runtime = CUDART_VERSION};
    cudaDriverGetVersion(&found.driver_cuda);
    cudaRuntimeGetVersion(&found.runtime);
    ncclGetVersion(&found.nccl);
    return found;
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override { return cuda::allocate(bytes, true); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, nullptr), "copy a buffer");
    check(cudaStreamSynchronize(nullptr), "copy a buffer");
  }

  Selected select(const std::string& pci, int ordinal) override {
    // On NVSwitch nodes, NCCL would register the buffer of each collective that a CUDA graph
    // captures. That waits for the node's other ranks and cannot be aborted, so one rank's failed
    // capture would hang the others.
    setenv("NCCL_GRAPH_REGISTER", "0", 0);
    int count = 0;
    check(cudaGetDeviceCount(&count), "start");
    // A wrapper script may have narrowed CUDA_VISIBLE_DEVICES since the rank was placed.
    if (pci.empty() || cudaDeviceGetByPCIBusId(&device_, pci.c_str()) != cudaSuccess) {
      cudaGetLastError();
      device_ = count == 1 ? 0 : ordinal;
    }
    check(cudaSetDevice(device_), "select the GPU");
    check(cudaFree(nullptr), "open the GPU");
    std::array<char, 32> address{};
    check(cudaDeviceGetPCIBusId(address.data(), address.size(), device_), "read the GPU's address");
    return {device_, address.data()};
  }

  std::string unique_id() override {
    ncclUniqueId id;
    if (const auto result = ncclGetUniqueId(&id); result != ncclSuccess) {
      throw std::runtime_error(fmt::format("NCCL cannot start: {}; check NCCL_SOCKET_IFNAME",
                                           ncclGetErrorString(result)));
    }
    return {id.internal, sizeof id.internal};
  }

  std::unique_ptr<Group> connect(const std::string& id, int rank, int size,
                                 ProgressCounters& counters, Fail fail) override {
    auto communicator = std::make_unique<AbortableCommunicator>(to_nccl_id(id), rank, size, device_,
                                                                counters, std::move(fail));
    const std::lock_guard lock(mutex);
    open.push_back(communicator.get());
    return communicator;
  }

  // NCCL can abort only a non-blocking communicator. So this blocking one is created on a detached
  // thread, which is left behind if the deadline passes.
  ncclComm* open_plain(const std::string& id, int rank, int size,
                       ProgressCounters& counters) override {
    std::packaged_task<ncclComm*()> opening([id, rank, size, device = device_] {
      check(cudaSetDevice(device), "select the GPU");
      ncclComm_t comm = nullptr;
      const auto result = ncclCommInitRank(&comm, size, to_nccl_id(id), rank);
      if (result != ncclSuccess) {
        throw CommunicationError(describe_nccl_error("connect the ranks", result));
      }
      return comm;
    });
    auto opened = opening.get_future();
    std::thread(std::move(opening)).detach();
    for (CollectiveWait wait(counters);
         opened.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready;) {
      if (wait.expired()) {
        throw CommunicationError(describe_nccl_timeout("connect the ranks", counters));
      }
    }
    return opened.get();
  }

  // An abort waits for its communicator's kernels, which may be queued behind another's. So all
  // are aborted at once.
  void abort() override {
    const std::lock_guard lock(mutex);
    std::vector<std::jthread> aborts;
    aborts.reserve(open.size());
    for (auto* communicator : open) aborts.emplace_back([communicator] { communicator->abort(); });
  }

  void leave_open() override {
    const std::lock_guard lock(mutex);
    for (auto* communicator : open) communicator->leave_open();
  }

  std::unique_ptr<Group> through_host(Group& host, ProgressCounters& counters) override {
    return staged(host, false, counters);
  }

  std::unique_ptr<Group> through_device(Group& device, ProgressCounters& counters) override {
    return staged(device, true, counters);
  }

 private:
  /// The monitor thread may call abort() at any time, so a communicator unregisters itself when it
  /// is destroyed.
  struct AbortableCommunicator : NcclCommunicator {
    using NcclCommunicator::NcclCommunicator;
    ~AbortableCommunicator() override {
      const std::lock_guard lock(mutex);
      std::erase(open, this);
    }
  };

  static inline std::mutex mutex;
  static inline std::vector<NcclCommunicator*> open;
  int device_ = 0;
};

}  // namespace
}  // namespace yoke::comm::cuda

yoke::comm::GpuBackend* yoke::comm::yoke_gpu_backend() {
  static yoke::comm::cuda::CudaBackend backend;
  return &backend;
}
