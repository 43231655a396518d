#pragma once

// The random choices of augmentation. They depend only on the seed, the epoch and the sample, so
// they are the same on any number of ranks.

#include <cstdint>
#include <vector>

#include "trainer/data/augmentation.hpp"
#include "trainer/data/dataset.hpp"

namespace yoke::trainer {

/// The rows of the table that goes to the device with each batch. It has a column for each sample.
namespace choice {
enum Row { stored_index, label, top, left, direction, cutout_row, cutout_column, row_count };
}

/// The rows of a second table, of floats. Within its box, an image has this share of another.
namespace blend {
enum Row { brightness, contrast, saturation, top, bottom, left, right, other_in_box, row_count };
}

/// Makes the choices for one epoch.
class Augmenter {
 public:
  Augmenter(const Dataset& data, Augmentation augmentation, std::int64_t seed, std::int64_t epoch);

  /// Returns what is left for the device to do, as image files are flipped while they are decoded.
  [[nodiscard]] Augmentation on_device() const;

  /// Returns the choices with which an image file is decoded.
  [[nodiscard]] ImageFiles::View view_of(std::int64_t sample) const;

  /// Fills a table of choice::row_count rows.
  void fill_table(const std::vector<std::int64_t>& samples, std::int64_t* table) const;
  /// Fills a table of blend::row_count rows.
  void fill_blends(const std::vector<std::int64_t>& samples, float* table) const;

 private:
  [[nodiscard]] Random random_for(std::int64_t sample, std::uint64_t purpose) const;
  bool draw_flip(Random& random) const { return random.below(2) == 1 && augmentation_.flip; }

  const Dataset* data_;
  Augmentation augmentation_;
  std::int64_t seed_, epoch_;
};

}  // namespace yoke::trainer
