// The gradients of these kernels are compared with PyTorch's in tests/system/test_models.py.

#include <array>
#include <cmath>
#include <vector>

#include "tests/unit/catch.hpp"
#include "trainer/engine/cpu_kernels.hpp"

using namespace yoke::trainer;

TEST_CASE("SELU is right to a few units in the last place, and keeps NaN") {
  if (!cpu::has_kernels()) return;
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
