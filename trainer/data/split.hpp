#pragma once

// Stored runs resume on these very splits and fingerprints, so neither may change.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::trainer {

/// Says which samples validate if the data has no validation set.
struct HoldOut {
  double fraction = 0;
  std::int64_t seed = 0;
};

struct Split {
  std::vector<std::int64_t> train, eval;  ///< These are sample indices, in ascending order.
  bool held_out = false;
};

/// The first `train` of `all` samples are for training. If those are all, the same fraction of each
/// class is held out. Unless the fraction is 1, each class then keeps a training sample. Sample i
/// has the label at i modulo the number of labels.
Split split_samples(const std::vector<std::int32_t>& labels, std::int64_t train, std::int64_t all,
                    HoldOut hold_out);

/// `content` is the pixels, or the names of the image files.
std::string fingerprint_of(std::string_view content, const std::vector<std::int32_t>& labels,
                           const std::vector<std::int64_t>& train);

}  // namespace yoke::trainer
