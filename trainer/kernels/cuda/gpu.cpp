// Loads and launches the kernels through CUDA's driver. The driver's library is opened by name,
// because a build machine need not have it.

#include "trainer/kernels/cuda/gpu.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <map>
#include <mutex>
#include <stdexcept>

#include "trainer/kernels/cuda/compiler.hpp"
#include "trainer/kernels/cuda/launch.hpp"

namespace yoke::trainer::kernels::cuda {
namespace {

void* driver_function(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw std::runtime_error(fmt::format("libcuda.so.1 lacks {}", name));
  return function;
}

template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  const auto result = reinterpret_cast<Function>(driver_function(name))(arguments...);
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  reinterpret_cast<decltype(&cuGetErrorString)>(driver_function("cuGetErrorString"))(result, &text);
  throw std::runtime_error(fmt::format("{}: {}", name, text != nullptr ? text : "unknown error"));
}

// None of the functions that are called so has a second version under another name.
#define DRIVER(function, ...) call_driver<decltype(&(function))>(#function, __VA_ARGS__)

/// Its module stays loaded until the process ends, because a CUDA graph may still hold a kernel.
class CudaBackend final : public Backend {
 public:
  CudaBackend(NumberType type, int multiprocessors, const std::string& binary,
              Gpu::CurrentStream current_stream, Gpu::Allocate allocate)
      : type_(type),
        multiprocessors_(multiprocessors),
        current_stream_(std::move(current_stream)),
        allocate_(std::move(allocate)) {
    DRIVER(cuCtxGetCurrent, &context_);
    DRIVER(cuModuleLoadData, &module_, binary.c_str());
  }

  void run(const Call& call) override {
    const std::lock_guard lock(mutex_);
    // Autograd's thread has no context until it has made a call to CUDA's runtime.
    DRIVER(cuCtxSetCurrent, context_);
    auto* stream = static_cast<CUstream>(current_stream_());
    auto& scratch = scratch_[stream];
    if (!scratch) scratch = allocate_(scratch_bytes(multiprocessors_));
    auto launch = plan_launch(call, type_, multiprocessors_, scratch.get());
    auto& function = functions_[launch.kernel];
    if (function == nullptr) DRIVER(cuModuleGetFunction, &function, module_, launch.kernel.c_str());
    std::array<void*, 2> parameters{const_cast<void*>(launch.arguments), &launch.tiling};
    DRIVER(cuLaunchKernel, function, launch.tiles, launch.shares, 1, block_threads, 1, 1, 0, stream,
           parameters.data(), nullptr);
  }

  [[nodiscard]] bool is_gpu() const override { return true; }

 private:
  NumberType type_;
  int multiprocessors_;
  Gpu::CurrentStream current_stream_;
  Gpu::Allocate allocate_;
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  std::mutex mutex_;
  std::map<std::string, CUfunction> functions_;
  std::map<CUstream, std::shared_ptr<void>> scratch_;
};

class CurrentGpu final : public Gpu {
 public:
  [[nodiscard]] std::string name() const override {
    std::array<char, 256> model{};
    DRIVER(cuDeviceGetName, model.data(), static_cast<int>(model.size()), device());
    return fmt::format("{}, {} multiprocessors", model.data(), multiprocessors());
  }

  [[nodiscard]] std::unique_ptr<Backend> load(NumberType type, Cache& cache,
                                              CurrentStream current_stream,
                                              Allocate allocate) const override {
    const int capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    return std::make_unique<CudaBackend>(type, multiprocessors(),
                                         compiled_kernels(type, capability, cache),
                                         std::move(current_stream), std::move(allocate));
  }

 private:
  static CUdevice device() {
    CUdevice current = 0;
    DRIVER(cuCtxGetDevice, &current);
    return current;
  }

  static int attribute(CUdevice_attribute which) {
    int value = 0;
    DRIVER(cuDeviceGetAttribute, &value, which, device());
    return value;
  }

  static int multiprocessors() { return attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT); }
};

}  // namespace
}  // namespace yoke::trainer::kernels::cuda

yoke::trainer::kernels::Gpu* yoke_current_gpu() {
  static yoke::trainer::kernels::cuda::CurrentGpu gpu;
  return &gpu;
}
