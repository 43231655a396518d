#include <fmt/format.h>

#include <array>
#include <cstring>
#include <future>

#include "runtime/comm/cuda/nccl_communicator.hpp"
#include "runtime/comm/cuda/staged_communicator.hpp"

namespace yoke::comm::cuda {
namespace {

ncclUniqueId id_of(const std::string& bytes) {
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
    check(cudaDeviceGetPCIBusId(address.data(), address.size(), device_), "tell the GPU's address");
    return {device_, address.data()};
  }

  std::string unique_id() override {
    ncclUniqueId id;
    if (const auto result = ncclGetUniqueId(&id); result != ncclSuccess) {
      throw std::runtime_error(
          fmt::format("NCCL cannot start: {}; check NCCL_SOCKET_IFNAME", ncclGetErrorString(result)));
    }
    return {id.internal, sizeof id.internal};
  }

  std::unique_ptr<Communicator> connect(const std::string& id, int rank, int size, health::Pulse& pulse,
                                        Fail fail) override {
    auto communicator = std::make_unique<Registered>(id_of(id), rank, size, device_, pulse, std::move(fail));
    const std::lock_guard lock(mutex);
    current = communicator.get();
    return communicator;
  }

  // Only a communicator that does not block can be given up, so this one is made on a thread that can be left behind.
  ncclComm* open_plain(const std::string& id, int rank, int size, health::Pulse& pulse) override {
    std::packaged_task<ncclComm*()> opening([id, rank, size, device = device_] {
      check(cudaSetDevice(device), "select the GPU");
      ncclComm_t comm = nullptr;
      const auto result = ncclCommInitRank(&comm, size, id_of(id), rank);
      if (result != ncclSuccess) throw CommunicationError(explain("connect the ranks", result));
      return comm;
    });
    auto opened = opening.get_future();
    std::thread(std::move(opening)).detach();
    for (health::Wait wait(pulse); opened.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready;) {
      if (wait.expired()) throw CommunicationError(explain_time_out("connect the ranks", pulse));
    }
    return opened.get();
  }

  void abort() override {
    const std::lock_guard lock(mutex);
    if (current != nullptr) current->abort();
  }

  std::unique_ptr<Communicator> through_host(Communicator& host, int size, health::Pulse& pulse) override {
    return staged(host, false, size, pulse);
  }

  std::unique_ptr<Communicator> through_device(Communicator& device, int size, health::Pulse& pulse) override {
    return staged(device, true, size, pulse);
  }

 private:
  /// The monitor's thread may abort at any time, so it must not find a communicator that is gone.
  struct Registered : NcclCommunicator {
    using NcclCommunicator::NcclCommunicator;
    ~Registered() override {
      const std::lock_guard lock(mutex);
      current = nullptr;
    }
  };

  static inline std::mutex mutex;
  static inline NcclCommunicator* current = nullptr;
  int device_ = 0;
};

}  // namespace
}  // namespace yoke::comm::cuda

yoke::comm::GpuBackend* yoke::comm::yoke_gpu_backend() {
  static yoke::comm::cuda::CudaBackend backend;
  return &backend;
}
