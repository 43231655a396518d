#include "yoke/torch/device.hpp"

#include <ATen/autocast_mode.h>
#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/auxv.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>
#include <vector>

#include "runtime/torch/device/cuda_support.hpp"
#include "runtime/torch/device/host_memory.hpp"
#include "runtime/torch/device/memory.hpp"

namespace yoke {
namespace {

std::int64_t memory_cap = 0;
thread_local bool on_the_host = false;

struct AutocastState {
  bool enabled;
  c10::ScalarType type;
};

/// What was in force before each open Autocast. It is no member, since programs that are already
/// compiled depend on the size of that class.
thread_local std::vector<AutocastState> outer_autocasts;

/// Throws at the limit, as a GPU's allocator does, before the kernel would kill the process.
class CappedCpuAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    const auto wanted = on_the_host ? 0 : static_cast<std::int64_t>(bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, used + wanted <= memory_cap, "out of memory: ", wanted >> 20,
                     " MiB more would pass the limit of ", memory_cap >> 20, " MiB");
    // LibTorch wants 64-byte alignment. memalign would leave slivers that keep freed blocks from
    // being used again.
    auto* block = static_cast<std::byte*>(std::malloc(bytes + 2 * alignment));
    TORCH_CHECK_WITH(OutOfMemoryError, block != nullptr, "out of memory");
    void* data = block + 2 * alignment - reinterpret_cast<std::uintptr_t>(block) % alignment;
    *(static_cast<Header*>(data) - 1) = {block, wanted};
    used += wanted;
    return {data, data, release, c10::Device(c10::DeviceType::CPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static inline std::atomic<std::int64_t> used = 0;

 private:
  struct Header {
    void* block;
    std::int64_t bytes;
  };

  static void release(void* data) {
    if (data == nullptr) return;
    const Header header = *(static_cast<Header*>(data) - 1);
    used -= header.bytes;
    std::free(header.block);
  }

  static constexpr std::size_t alignment = 64;
};

}  // namespace

CudaSupport& cuda_support() {
  static CudaSupport& support = []() -> CudaSupport& {
    void* module = dlopen(module_path("torch_cuda").c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (module == nullptr) {
      throw std::runtime_error(fmt::format(
          "a GPU was granted, but LibTorch's CUDA side cannot be loaded ({}). Build against a CUDA "
          "PyTorch, or compute on the CPU",
          dlerror()));
    }
    return *reinterpret_cast<decltype(&yoke_cuda_support)>(dlsym(module, "yoke_cuda_support"))();
  }();
  return support;
}

c10::Device prepare_device(const World& world, std::int64_t memory_limit) {
  keep_freed_host_memory();
  const auto& members = world.members();
  const auto& self = members[world.rank()];
  const auto ordinal = world.cuda_device();
  const auto sharers =
      static_cast<int>(std::count_if(members.begin(), members.end(), [&](const Member& other) {
        return other.node == self.node && (!ordinal || other.gpu == self.gpu);
      }));
  if (ordinal) {
    if (std::getenv("PYTORCH_CUDA_ALLOC_CONF") == nullptr &&
        std::getenv("PYTORCH_ALLOC_CONF") == nullptr) {
      setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", 0);
    }
    memory_cap = cuda_support().prepare(*ordinal, memory_limit, sharers, available_memory());
    return {c10::DeviceType::CUDA, static_cast<c10::DeviceIndex>(*ordinal)};
  }
  static CappedCpuAllocator allocator;
  const auto available = available_memory();
  memory_cap = memory_limit > 0 ? std::min(memory_limit, available) : available / 4 * 3 / sharers;
  c10::SetCPUAllocator(&allocator, 1);
  return c10::DeviceType::CPU;
}

std::int64_t device_memory_limit() { return memory_cap; }

std::int64_t device_memory_in_use(c10::Device device) {
  if (device.is_cuda()) return cuda_support().allocated_bytes(device.index());
  return CappedCpuAllocator::used;
}

OnTheHost::OnTheHost(bool on) : was_on_(std::exchange(on_the_host, on)) {}
OnTheHost::~OnTheHost() { on_the_host = was_on_; }

bool has_fast_bfloat16(c10::Device device) {
  if (device.is_cuda()) return cuda_support().has_bfloat16(device.index());
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#elif defined(HWCAP2_BF16)
  return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#else
  return false;
#endif
}

void synchronize(c10::Device device) {
  if (device.is_cuda()) cuda_support().synchronize();
}

// The cache of cast weights is cleared on both edges of a scope. It knows nothing of the type that
// it holds, nor of an optimizer's updates.
Autocast::Autocast(c10::Device device, c10::ScalarType type) : device_(device.type()) {
  outer_autocasts.push_back(
      {at::autocast::is_autocast_enabled(device_), at::autocast::get_autocast_dtype(device_)});
  if (type == c10::kFloat) return;
  at::autocast::set_autocast_dtype(device_, type);
  at::autocast::set_autocast_enabled(device_, true);
  at::autocast::clear_cache();
}

Autocast::~Autocast() {
  const auto [enabled, type] = outer_autocasts.back();
  outer_autocasts.pop_back();
  at::autocast::set_autocast_dtype(device_, type);
  at::autocast::set_autocast_enabled(device_, enabled);
  at::autocast::clear_cache();
}

}  // namespace yoke
