#include "trainer/tasks/device.hpp"

#include <ATen/Context.h>
#include <fmt/format.h>

#include "runtime/torch/step/cuda_graph_runner.hpp"

namespace yoke::trainer {

c10::Device open_device(World& world, const Options& options) {
  c10::Device device = c10::DeviceType::CPU;
  world.together([&] {
    device = prepare_device(world, options.memory_limit);
    leave_default_stream(device);
    at::globalContext().setBenchmarkCuDNN(true);
  });
  if (options.memory_limit > device_memory_limit()) {
    world.say(
        fmt::format("warning: --gpu-memory-limit is above the {} MiB that this device has, "
                    "so that is the limit",
                    device_memory_limit() >> 20));
  }
  return device;
}

Precision settle_precision(World& world, c10::Device device, Precision wanted) {
  std::uint8_t fast = has_fast_bfloat16(device) ? 1 : 0;
  world.host().all_reduce({&fast, 1, DataType::uint8}, Reduction::min, nullptr);
  world.together([&] {
    if (wanted == Precision::bf16 && device.is_cuda() && fast == 0) {
      throw std::invalid_argument("--precision bf16 needs an Ampere or newer GPU; use fp16");
    }
  });
  // cuDNN would otherwise round fp32 to the ten bits of TF32.
  if (wanted == Precision::fp32) at::globalContext().setAllowTF32CuDNN(false);
  if (wanted != Precision::automatic) return wanted;
  return fast != 0 ? Precision::bf16 : Precision::fp32;
}

Precision settle_stored_precision(World& world, c10::Device device, Precision stored) {
  return settle_precision(world, device, stored == Precision::bf16 ? Precision::automatic : stored);
}

bool settle_cuda_graph(World& world, std::optional<bool> wanted) {
  const bool possible = step::can_use_cuda_graphs(world);
  world.together([&] {
    if (possible || !wanted.value_or(false)) return;
    throw std::invalid_argument(
        fmt::format("--cuda-graph on needs a GPU for each rank, and these ranks {}; use auto",
                    world.cuda_device() ? "all-reduce through the host" : "compute on CPUs"));
  });
  return possible && wanted.value_or(true);
}

bool is_out_of_memory(const c10::Error& error) {
  // cuDNN says this when no algorithm's workspace fits.
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         error.msg().find("unable to find an engine") != std::string::npos;
}

c10::ScalarType type_of(Precision precision) {
  if (precision == Precision::bf16) return c10::kBFloat16;
  if (precision == Precision::fp16) return c10::kHalf;
  return c10::kFloat;
}

}  // namespace yoke::trainer
