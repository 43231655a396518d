// On x86-64 this file is compiled for AVX2 and FMA. So it must not define any inline function or
// template that other files also define, since the linker might pick this copy.

#include "trainer/kernels/cpu/kernels.hpp"

#include <cstring>

namespace yoke::trainer::cpu {
namespace {

using Floats = float __attribute__((vector_size(4 * lanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * lanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * lanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * lanes)));
using Bytes = std::uint8_t __attribute__((vector_size(lanes)));

template <class Vector>
Vector read(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
void write(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

Floats load(const float* from) { return read<Floats>(from); }
Floats load(const std::uint16_t* from) {
  return Floats(__builtin_convertvector(read<Halves>(from), Words) << 16);
}
void store(float* to, Floats values) { write(to, values); }

/// Stores bfloat16, rounded to the nearest value with ties to even.
void store(std::uint16_t* to, Floats values) {
  const auto bits = Words(values);
  write(to, __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, Halves));
}

/// Computes e^x - 1 for x <= 0, as 2^n (e^r - 1) + 2^n - 1 with a small r. NaN stays NaN.
Floats exp_minus_one(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // adding it leaves a whole number in the low bits
  x = x < -30.0F ? -30.0F : x;
  const Floats shifted = x * 1.44269504F + rounder;
  const Floats r = x - (shifted - rounder) * 0.693147181F;
  const auto power = Floats((Words(shifted) + 127) << 23);
  Floats series = r * (1.0F / 5040) + 1.0F / 720;
  series = ((((series * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r * r + r;
  return power * series + (power - 1);
}

/// Calls `use` for each vector of the pooled output. It passes the vector's offset, the offset of
/// its window in the input, and the length of an input row.
template <class Use>
void for_each_window(Images shape, Use use) {
  const auto row = shape.width * shape.channels;
  std::int64_t pooled = 0;
  for (std::int64_t image = 0; image < shape.count; ++image) {
    for (std::int64_t y = 0; y + 1 < shape.height; y += 2) {
      for (std::int64_t x = 0; x + 1 < shape.width; x += 2) {
        const auto corner = (image * shape.height + y) * row + x * shape.channels;
        for (std::int64_t c = 0; c < shape.channels; c += lanes, pooled += lanes) {
          use(pooled, corner + c, row);
        }
      }
    }
  }
}

}  // namespace

bool has_kernels() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

template <class T>
void selu(T* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += lanes) {
    const Floats x = load(values + i);
    const Floats negative = exp_minus_one(x > 0.0F ? 0.0F : x) * static_cast<float>(selu_alpha);
    store(values + i, (x > 0.0F ? x : negative) * static_cast<float>(selu_scale));
  }
}

template <class T>
void max_pool(Images shape, const T* images, T* output, std::uint8_t* argmax) {
  for_each_window(shape, [&](std::int64_t pooled, std::int64_t corner, std::int64_t row) {
    Floats best = load(images + corner);
    Ints place{};
    for (int i = 1; i < 4; ++i) {
      const Floats next = load(images + corner + i / 2 * row + i % 2 * shape.channels);
      // NOLINTNEXTLINE(misc-redundant-expression): the second test propagates a NaN
      const Ints wins = (next > best) | (next != next);
      best = wins ? next : best;
      place = wins ? i : place;
    }
    store(output + pooled, best);
    write(argmax + pooled, __builtin_convertvector(__builtin_convertvector(place, Halves), Bytes));
  });
}

template <class T>
void max_pool_gradient(Images shape, const T* output_gradient, const std::uint8_t* argmax,
                       T* input_gradient) {
  if (shape.height % 2 + shape.width % 2 > 0) {
    std::memset(input_gradient, 0,
                shape.count * shape.height * shape.width * shape.channels * sizeof(T));
  }
  for_each_window(shape, [&](std::int64_t pooled, std::int64_t corner, std::int64_t row) {
    const Floats gradient = load(output_gradient + pooled);
    const Ints place = __builtin_convertvector(
        __builtin_convertvector(read<Bytes>(argmax + pooled), Halves), Ints);
    for (int i = 0; i < 4; ++i) {
      store(input_gradient + corner + i / 2 * row + i % 2 * shape.channels,
            place == i ? gradient : 0.0F);
    }
  });
}

template void selu(float*, std::int64_t);
template void selu(std::uint16_t*, std::int64_t);
template void max_pool(Images, const float*, float*, std::uint8_t*);
template void max_pool(Images, const std::uint16_t*, std::uint16_t*, std::uint8_t*);
template void max_pool_gradient(Images, const float*, const std::uint8_t*, float*);
template void max_pool_gradient(Images, const std::uint16_t*, const std::uint8_t*, std::uint16_t*);

}  // namespace yoke::trainer::cpu
