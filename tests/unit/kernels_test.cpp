// The gradients of these kernels are compared with PyTorch's in tests/system/test_models.py.

#include "trainer/kernels/cpu/kernels.hpp"

#include <array>
#include <cmath>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>
#include <string>
#include <vector>

#include "tests/unit/catch.hpp"

using namespace yoke::trainer;

namespace {

/// Asks Linux, so that a fault in has_kernels() cannot switch off the test of the kernels.
bool cpu_lists_avx2_and_fma() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  const std::set<std::string> words(std::istream_iterator<std::string>(cpuinfo), {});
  return words.contains("avx2") && words.contains("fma");
}

}  // namespace

TEST_CASE("SELU is right to a few units in the last place, and keeps NaN") {
  if (!cpu::has_kernels()) {
    REQUIRE_FALSE(cpu_lists_avx2_and_fma());
    // Catch2 2 cannot skip a test, so ctest looks for this line.
    std::cout << "SKIPPED: this CPU lacks AVX2\n";
    return;
  }
  std::vector<float> inputs{0, -1e-30F, -1e30F, -INFINITY, 1e30F, 3, -0.3466F, -0.3465F};
  for (int i = 0; i < 8000; ++i) inputs.push_back(-std::exp(static_cast<float>(i) / 400 - 15));
  auto outputs = inputs;
  cpu::selu(outputs.data(), std::ssize(outputs));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double x = inputs[i];
    const double right = cpu::selu_scale * (x > 0 ? x : cpu::selu_alpha * std::expm1(x));
    REQUIRE(std::abs(outputs[i] - right) <= 4e-7 * std::abs(right));
  }
  std::array<float, cpu::lanes> ruined{NAN};
  cpu::selu(ruined.data(), cpu::lanes);
  CHECK(std::isnan(ruined[0]));
  std::array<std::uint16_t, cpu::lanes> halves{0x3f80, 0xbf80, 0x7fc0};  // 1, -1 and NaN
  cpu::selu(halves.data(), cpu::lanes);
  CHECK((halves[0] == 0x3f86 && halves[1] == 0xbf8e && (halves[2] & 0x7fff) > 0x7f80));
}
