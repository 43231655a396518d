#pragma once

// Vectors of numbers as they lie in memory, and as floats in registers.

/// Unrolling keeps a small array in registers.
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; (i) < (count); ++(i))

namespace yoke::trainer::kernels::cuda {

// Each type says how its numbers fill a word of 32 bits.

struct Fp32 {
  static constexpr int in_word = 1;
  static float unpack(unsigned word, int /*place*/) { return __uint_as_float(word); }
  static unsigned pack(const float* values) { return __float_as_uint(values[0]); }
};

struct Bf16 {
  static constexpr int in_word = 2;
  static float unpack(unsigned word, int place) {
    return __uint_as_float(place == 0 ? word << 16 : word & 0xffff0000U);
  }
  static unsigned pack(const float* values) { return round_to_bf16_pair(values[0], values[1]); }
};

struct Fp16 {
  static constexpr int in_word = 2;
  static float unpack(unsigned word, int place) {
    return widen_fp16(static_cast<unsigned short>(word >> 16 * place));
  }
  static unsigned pack(const float* values) {
    return round_to_fp16(values[0]) | static_cast<unsigned>(round_to_fp16(values[1])) << 16;
  }
};

template <int width>
struct Floats {
  float at[width];
};

/// It is aligned to its size, so one instruction loads it.
template <class T, int count>
struct alignas(4 * count / T::in_word) Packed {
  using Type = T;
  static constexpr int width = count;
  unsigned words[width / T::in_word];

  /// Gives zeros for a null tensor.
  static Packed load(const void* tensor, int vector) {
    if (tensor == nullptr) return {};
    return static_cast<const Packed*>(tensor)[vector];
  }

  [[nodiscard]] Floats<width> unpack() const {
    Floats<width> values;
    UNROLLED(i, width) values.at[i] = T::unpack(words[i / T::in_word], i % T::in_word);
    return values;
  }

  static void store(void* tensor, int vector, const Floats<width>& values) {
    Packed packed;
    UNROLLED(i, width / T::in_word) packed.words[i] = T::pack(values.at + i * T::in_word);
    static_cast<Packed*>(tensor)[vector] = packed;
  }
};

template <class T>
float load_one(const void* tensor, int at) {
  return T::unpack(static_cast<const unsigned*>(tensor)[at / T::in_word], at % T::in_word);
}

template <class T>
void store_one(void* tensor, int at, float value) {
  const float twice[2] = {value, value};
  if constexpr (T::in_word == 1) {
    static_cast<unsigned*>(tensor)[at] = T::pack(twice);
  } else {
    static_cast<unsigned short*>(tensor)[at] = static_cast<unsigned short>(T::pack(twice));
  }
}

}  // namespace yoke::trainer::kernels::cuda
