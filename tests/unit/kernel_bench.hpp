#pragma once

// What the tests of the fused kernels share. Each runs on every backend, over seeded odd shapes,
// against plain loops in double precision. A buffer has exactly its size, for AddressSanitizer.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "tests/programs/cuda_on_cpu.hpp"
#include "tests/unit/catch.hpp"
#include "trainer/kernels/cpu/kernels.hpp"

namespace yoke::trainer::kernels {

using Doubles = std::vector<double>;

/// Numbers as a backend stores them. They start as NaN, so one that is never written shows.
class Buffer {
 public:
  Buffer(NumberType type, std::size_t count)
      : type_(type), count_(count), bytes_(count * (type == NumberType::fp32 ? 4 : 2), 0xff) {}

  void* data() { return bytes_.data(); }
  float* floats() { return static_cast<float*>(data()); }
  [[nodiscard]] std::size_t size() const { return count_; }

  double operator[](std::size_t i) const {
    if (type_ == NumberType::fp32) return read<float>(i);
    if (type_ == NumberType::fp16) return static_cast<double>(read<_Float16>(i));
    return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(i)} << 16);
  }

  void set(std::size_t i, double value) {
    const auto narrow = static_cast<float>(value);
    if (type_ == NumberType::fp32) write(i, narrow);
    if (type_ == NumberType::fp16) write(i, static_cast<_Float16>(narrow));
    if (type_ == NumberType::bf16) {
      write(i, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(narrow) >> 16));
    }
  }

  /// Each number may be off by one rounding, and by `slack` times the largest.
  void check(const Doubles& expected, double slack = 2e-5) const {
    REQUIRE(expected.size() == count_);
    const double rounding = type_ == NumberType::bf16 ? 0x1p-8 : 0x1p-11;
    double largest = 1e-2;
    for (const auto value : expected) largest = std::max(largest, std::abs(value));
    for (std::size_t i = 0; i < count_; ++i) {
      const double own = type_ == NumberType::fp32 ? 0 : rounding * std::abs(expected[i]);
      if (std::abs((*this)[i] - expected[i]) <= own + slack * largest) continue;
      FAIL("number " << i << " of " << count_ << " is " << (*this)[i] << ", not " << expected[i]);
    }
  }

 private:
  template <class T>
  [[nodiscard]] T read(std::size_t i) const {
    T value;
    std::memcpy(&value, &bytes_[i * sizeof value], sizeof value);
    return value;
  }

  template <class T>
  void write(std::size_t i, T value) {
    std::memcpy(&bytes_[i * sizeof value], &value, sizeof value);
  }

  NumberType type_;
  std::size_t count_;
  std::vector<unsigned char> bytes_;
};

struct KernelBench {
  NumberType type;
  std::unique_ptr<Backend> backend;
  std::mt19937 chance;

  int between(int least, int most) { return std::uniform_int_distribution(least, most)(chance); }

  /// Some fill no vector of eight, some leave a tile's last lanes idle, and some need many tiles.
  int channels() { return std::array{4, 8, 12, 36, 64, 68, 136, 200}.at(between(0, 7)); }

  Buffer random(std::size_t count, double low, double high, NumberType of) {
    Buffer buffer(of, count);
    std::uniform_real_distribution draw(low, high);
    for (std::size_t i = 0; i < count; ++i) buffer.set(i, draw(chance));
    return buffer;
  }

  Buffer random(std::size_t count, double low = -2, double high = 2) {
    return random(count, low, high, type);
  }

  Buffer floats(std::size_t count, double low, double high) {
    return random(count, low, high, NumberType::fp32);
  }
};

inline void in_reverse(int count, const std::function<void(int)>& work) {
  while (count-- > 0) work(count);
}

/// Calls `test` so many times for each backend and type, with the number of the round.
inline void on_every_backend(int rounds, const std::function<void(KernelBench&, int)>& test) {
  for (const bool cuda : {false, true}) {
    for (const auto type : {NumberType::fp32, NumberType::bf16, NumberType::fp16}) {
      const auto number = static_cast<int>(type);
      // One backend serves all rounds, so a kernel must leave its scratch as it found it.
      KernelBench bench{
          type, cuda ? make_cuda_on_cpu(type, 2 + number) : make_cpu_backend(type, in_reverse),
          std::mt19937(number)};
      REQUIRE((bench.backend == nullptr) == (!cuda && type == NumberType::fp16));
      for (int round = 0; round < rounds && bench.backend; ++round) {
        CAPTURE(cuda, number, round);
        test(bench, round);
      }
    }
  }
}

}  // namespace yoke::trainer::kernels
