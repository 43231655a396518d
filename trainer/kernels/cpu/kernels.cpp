// Highway compiles this file once for each instruction set, and picks one when the program runs.
// The kernels are in the files that end in -inl.hpp, which are included anew for each set.

#include "trainer/kernels/cpu/kernels.hpp"

#include <boost/align/aligned_allocator.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "trainer/kernels/formulas.hpp"

// These kernels wait for memory, so wider vectors would gain little, and they would divide fewer
// channel counts. The compiler's baseline is always built too.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "trainer/kernels/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
// Each of these needs the first.
#include "trainer/kernels/cpu/vectors-inl.hpp"
//
#include "trainer/kernels/cpu/depthwise-inl.hpp"
#include "trainer/kernels/cpu/images-inl.hpp"
#include "trainer/kernels/cpu/norm-inl.hpp"
#include "trainer/kernels/cpu/pool-inl.hpp"
#include "trainer/kernels/cpu/winograd-inl.hpp"

namespace yoke::trainer::kernels::HWY_NAMESPACE {

template <class T, class Arguments>
void run_with_widest_vectors(const Arguments& call, const ParallelFor& parallel_for) {
  using Narrow = Vectors<T, channel_multiple>;
  if constexpr (requires { call.rows; }) {
    if (call.rows.channels % 8 != 0) return run<Narrow>(call, parallel_for);
  } else if constexpr (requires { call.windows; } && !requires { call.out_channels; }) {
    if (call.windows.channels % 8 != 0) return run<Narrow>(call, parallel_for);
  }
  run<Vectors<T, 8>>(call, parallel_for);
}

void run_call(NumberType type, const Call& call, const ParallelFor& parallel_for) {
  const auto run_it = [&](const auto& arguments) {
    if (type == NumberType::fp32) {
      run_with_widest_vectors<float>(arguments, parallel_for);
    } else {
      run_with_widest_vectors<std::uint16_t>(arguments, parallel_for);
    }
  };
  std::visit(run_it, call);
}

}  // namespace yoke::trainer::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace yoke::trainer::kernels {
namespace {

HWY_EXPORT(run_call);

class CpuBackend final : public Backend {
 public:
  CpuBackend(NumberType type, ParallelFor parallel_for)
      : type_(type), parallel_for_(std::move(parallel_for)) {}

  void run(const Call& call) override {
    HWY_DYNAMIC_DISPATCH(run_call)(type_, call, parallel_for_);
  }
  [[nodiscard]] bool is_gpu() const override { return false; }

 private:
  NumberType type_;
  ParallelFor parallel_for_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(NumberType type, ParallelFor parallel_for) {
  if (type == NumberType::fp16) return nullptr;
  return std::make_unique<CpuBackend>(type, std::move(parallel_for));
}

}  // namespace yoke::trainer::kernels
#endif
