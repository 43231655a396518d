// NVRTC compiles this file for one type of number, YOKE_NUMBER, and makes every function a device
// function. Only what this file holds needs a GPU: the tests run the rest on a CPU.

#include "trainer/kernels/cuda/tiling.hpp"

namespace yoke::trainer::kernels::cuda {

/// Reads what another block has written, which this multiprocessor's L1 cache may not have seen.
inline Quad load_past_l1(const Quad* quad) {
  Quad value;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.at[0]), "=f"(value.at[1]), "=f"(value.at[2]), "=f"(value.at[3])
               : "l"(__cvta_generic_to_global(quad))
               : "memory");
  return value;
}

/// It needs Ampere or later, as --precision bf16 does.
inline unsigned round_to_bf16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

inline unsigned short round_to_fp16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline float widen_fp16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

}  // namespace yoke::trainer::kernels::cuda

#include "trainer/kernels/cuda/depthwise.cuh"
#include "trainer/kernels/cuda/images.cuh"
#include "trainer/kernels/cuda/norm.cuh"
#include "trainer/kernels/cuda/pool.cuh"

namespace yoke::trainer::kernels::cuda {

// Two blocks fit on a multiprocessor, so a thread may have 128 registers.
#define ENTRY(Arguments, width)                                  \
  extern "C" __global__ void __launch_bounds__(block_threads, 2) \
      yoke_##Arguments##width(Arguments call, Tiling tiling) {   \
    run<Packed<YOKE_NUMBER, width>>(call, tiling);               \
  }

YOKE_NARROW_KERNELS(ENTRY)
#ifdef YOKE_HALF_PRECISION
YOKE_WIDE_KERNELS(ENTRY)
#endif

}  // namespace yoke::trainer::kernels::cuda
