#include "trainer/engine/precision.hpp"

#include <ATen/Context.h>

namespace yoke::trainer {

c10::ScalarType type_of(Precision precision) {
  return precision == Precision::bf16 ? c10::kBFloat16 : precision == Precision::fp16 ? c10::kHalf : c10::kFloat;
}

Precision settle_precision(World& world, c10::Device device, Precision wanted) {
  std::uint8_t fast = has_fast_bfloat16(device) ? 1 : 0;
  world.host().all_reduce({&fast, 1, DataType::uint8}, Reduction::min, nullptr);
  world.together([&] {
    if (wanted == Precision::bf16 && device.is_cuda() && fast == 0) {
      throw std::invalid_argument("--precision bf16 needs an Ampere or newer GPU; use fp16");
    }
  });
  // cuDNN would otherwise round fp32 to ten bits.
  if (wanted == Precision::fp32) at::globalContext().setAllowTF32CuDNN(false);
  return wanted != Precision::automatic ? wanted : fast != 0 ? Precision::bf16 : Precision::fp32;
}

}  // namespace yoke::trainer
