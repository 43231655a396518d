#include "runtime/torch/device/cuda_support.hpp"

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>

namespace yoke {
namespace {

c10::DeviceIndex to_device_index(int device) { return static_cast<c10::DeviceIndex>(device); }

class LibTorchCuda : public CudaSupport {
 public:
  std::int64_t prepare(int device, std::int64_t limit, int sharers,
                       std::int64_t host_available) override {
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    c10::cuda::set_device(to_device_index(device));
    std::size_t free = 0;
    std::size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    int integrated = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&integrated, cudaDevAttrIntegrated, device));
    // Such a GPU shares the host's memory, and CUDA counts the page cache there as used.
    if (integrated != 0) free = std::max(free, static_cast<std::size_t>(host_available));
    // The other 8% is left for NCCL's buffers, and for kernels that are loaded later.
    const auto share =
        static_cast<std::int64_t>(0.92 * static_cast<double>(std::min(free, total / sharers)));
    const auto cap = limit > 0 ? std::min(limit, static_cast<std::int64_t>(total)) : share;
    c10::cuda::CUDACachingAllocator::setMemoryFraction(
        static_cast<double>(cap) / static_cast<double>(total), to_device_index(device));
    return cap;
  }

  [[nodiscard]] void* current_stream(int device) const override {
    return c10::cuda::getCurrentCUDAStream(to_device_index(device)).stream();
  }

  [[nodiscard]] bool has_bfloat16(int device) const override {
    int major = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    return major >= 8;
  }

  [[nodiscard]] std::int64_t allocated_bytes(int device) const override {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(to_device_index(device));
    return stats.allocated_bytes.front().current;  // The first is the sum over the pools.
  }

  void synchronize() const override { c10::cuda::device_synchronize(); }
  [[nodiscard]] std::unique_ptr<CudaEvents> make_events() const override {
    return make_cuda_events();
  }
};

}  // namespace
}  // namespace yoke

yoke::CudaSupport* yoke_cuda_support() {
  static yoke::LibTorchCuda support;
  return &support;
}
