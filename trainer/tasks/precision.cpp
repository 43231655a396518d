#include "trainer/tasks/precision.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace yoke::trainer {

Precision faster_precision(KernelChooser& chooser, Shape image, const PassTimer& time) {
  constexpr double gain = 1.1;
  // A CPU is near its full speed with a few large images, or a usual batch of small ones.
  const auto samples = std::clamp<std::int64_t>((1 << 17) / image.size(), 2, 64);
  const auto key = fmt::format("bf16 against fp32 for {}x{}x{}\n{}", image.channels, image.height,
                               image.width, chooser.describe_work());
  auto faster = chooser.timings().recall(key);
  if (!faster) {
    const auto seconds = [&](Precision precision) {
      chooser.choose(precision, samples);
      return time(precision, samples);
    };
    const double in_fp32 = seconds(Precision::fp32);
    faster = chooser.timings().settle(key, gain * seconds(Precision::bf16) < in_fp32);
  }
  return *faster ? Precision::bf16 : Precision::fp32;
}

}  // namespace yoke::trainer
