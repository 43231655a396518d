#include "trainer/data/pixel_notes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace yoke::trainer {

void PixelNotes::add(const std::string& path, const ImageTraits& traits) {
  // Cameras and scanners store 8 to 12 bits, of which the high byte keeps four at most.
  constexpr int darkness = 1 << 12;
  const auto note = [&](Kind kind) {
    const std::lock_guard lock(mutex_);
    if (counts_[kind]++ == 0) examples_[kind] = path;
  };
  if (traits.turned) note(turned);
  if (traits.transparent) note(transparent);
  if (const int largest = traits.largest_of_16_bits.value_or(0); largest > 0) {
    note(largest < darkness ? dark : bright);
  }
}

std::vector<std::string> PixelNotes::take_warnings(World& world) {
  std::unique_lock lock(mutex_);
  auto counts = counts_;
  const auto examples = examples_;
  lock.unlock();
  world.host().all_reduce({counts.data(), counts.size(), DataType::int64}, Reduction::sum, nullptr);

  std::vector<std::string> warnings;
  const auto warn = [&](Kind kind, bool applies, const char* text) {
    if (!applies || std::exchange(said_[kind], true)) return;
    const auto all = world.gather(examples[kind]);
    warnings.push_back(fmt::format(fmt::runtime(text), std::ranges::max(all)));
  };
  warn(turned, counts[turned] > 0,
       "JPEG files such as {} are turned upright by their EXIF orientation. To give the weights "
       "the same pixels in Python, call ImageOps.exif_transpose()");
  warn(transparent, counts[transparent] > 0,
       "the transparency of files such as {} becomes white. To give the weights the same pixels in "
       "Python, composite over white before convert(\"RGB\")");
  warn(dark, counts[dark] > counts[bright],
       "16-bit files such as {} use only their low 12 bits or fewer. Only the high 8 bits are "
       "kept, so they are nearly black. Scale them to the full range, or to 8 bits");
  return warnings;
}

}  // namespace yoke::trainer
