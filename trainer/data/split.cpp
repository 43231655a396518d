#include "trainer/data/split.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "yoke/scaling.hpp"

namespace yoke::trainer {
namespace {

std::vector<std::int64_t> index_range(std::int64_t first, std::int64_t end) {
  std::vector<std::int64_t> all(end - first);
  std::iota(all.begin(), all.end(), first);
  return all;
}

}  // namespace

Split split_samples(const std::vector<std::int32_t>& labels, std::int64_t train, std::int64_t all,
                    HoldOut hold_out) {
  if (train < all) return {index_range(0, train), index_range(train, all)};
  const auto [fraction, seed] = hold_out;
  std::map<std::int32_t, std::vector<std::int64_t>> by_class;
  for (std::int64_t sample = 0; sample < all; ++sample) {
    by_class[labels[sample % std::ssize(labels)]].push_back(sample);
  }
  Split split{.held_out = true};
  for (const auto& [label, samples] : by_class) {
    const auto count = std::ssize(samples);
    auto held = std::clamp<std::int64_t>(std::llround(fraction * static_cast<double>(count)),
                                         fraction > 0 ? 1 : 0, count);
    if (fraction < 1) held = std::min(held, count - 1);
    for (const auto i : shuffled(count, Random({static_cast<std::uint64_t>(seed),
                                                static_cast<std::uint64_t>(label)}))) {
      if (held > 0) {
        split.eval.push_back(samples[i]);
        --held;
      } else {
        split.train.push_back(samples[i]);
      }
    }
  }
  std::sort(split.train.begin(), split.train.end());
  std::sort(split.eval.begin(), split.eval.end());
  return split;
}

std::string fingerprint_of(std::string_view content, const std::vector<std::int32_t>& labels,
                           const std::vector<std::int64_t>& train) {
  uLong crc = 0;
  const auto add = [&](const auto& items) {
    crc =
        crc32_z(crc, reinterpret_cast<const Bytef*>(items.data()), items.size() * sizeof items[0]);
  };
  add(content);
  add(labels);
  add(train);
  return fmt::format("{:08x}", crc);
}

}  // namespace yoke::trainer
