#include "trainer/kernels/device_backend.hpp"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/ops/zeros.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <torch/version.h>

#include "base/text.hpp"
#include "runtime/torch/device/cuda_support.hpp"
#include "trainer/kernels/cpu/kernels.hpp"
#include "trainer/kernels/cuda/gpu.hpp"
#include "yoke/world.hpp"

namespace yoke::trainer::kernels {
namespace {

const Gpu& current_gpu() {
  void* module = dlopen(module_path("kernels_cuda").c_str(), RTLD_NOW);
  if (module == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<decltype(&yoke_current_gpu)>(dlsym(module, "yoke_current_gpu"))();
}

void on_libtorch_threads(int count, const std::function<void(int)>& work) {
  at::parallel_for(0, count, 1, [&](std::int64_t first, std::int64_t end) {
    for (auto i = first; i < end; ++i) work(static_cast<int>(i));
  });
}

std::string cpu_model() {
  for (const auto& line : split(read_file("/proc/cpuinfo").value_or(""), '\n')) {
    if (line.starts_with("model name") || line.starts_with("CPU part")) return line;
  }
  return {};
}

}  // namespace

std::unique_ptr<Backend> open_backend(c10::Device device, c10::ScalarType type, Cache& cache) {
  const auto number = number_type(type);
  if (device.is_cpu()) return make_cpu_backend(number, on_libtorch_threads);
  const auto current_stream = [device] { return cuda_support().current_stream(device.index()); };
  const auto allocate = [device](std::size_t bytes) {
    const auto zeros =
        at::zeros({static_cast<std::int64_t>(bytes)}, at::device(device).dtype(at::kByte));
    return std::shared_ptr<void>(std::make_shared<at::Tensor>(zeros), zeros.data_ptr());
  };
  return current_gpu().load(number, cache, current_stream, allocate);
}

std::string describe_hardware(c10::Device device) {
  const auto hardware = device.is_cpu()
                            ? fmt::format("{}, {}, {} threads", cpu_model(),
                                          at::get_cpu_capability(), at::get_num_threads())
                            : current_gpu().name();
  return fmt::format("{}; PyTorch {}; yoke {}", hardware, TORCH_VERSION, YOKE_VERSION);
}

}  // namespace yoke::trainer::kernels
