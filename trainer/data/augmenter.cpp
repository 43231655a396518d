// Stored runs resume on these very numbers, so the order in which they are drawn must not change.

#include "trainer/data/augmenter.hpp"

#include <algorithm>
#include <utility>

namespace yoke::trainer {

Augmenter::Augmenter(const Dataset& data, Augmentation augmentation, std::int64_t seed,
                     std::int64_t epoch)
    : data_(&data), augmentation_(augmentation), seed_(seed), epoch_(epoch) {
  if (!data.files) augmentation_.padded_crop |= std::exchange(augmentation_.resized_crop, false);
}

Augmentation Augmenter::on_device() const {
  return {.padded_crop = augmentation_.padded_crop,
          .flip = augmentation_.flip && !data_->files,
          .cutout = augmentation_.cutout};
}

Random Augmenter::random_for(std::int64_t sample, std::uint64_t purpose) const {
  return {static_cast<std::uint64_t>(seed_), static_cast<std::uint64_t>(epoch_),
          static_cast<std::uint64_t>(sample), purpose};
}

ImageFiles::View Augmenter::view_of(std::int64_t sample) const {
  std::optional<Random> crop;
  if (augmentation_.resized_crop) crop = random_for(sample, 1);
  auto random = random_for(sample, 0);
  return {crop, draw_flip(random)};
}

void Augmenter::fill_table(const std::vector<std::int64_t>& samples, std::int64_t* table) const {
  const auto& shape = data_->shape;
  std::int64_t reach = 0;
  if (augmentation_.padded_crop) {
    reach = std::max<std::int64_t>(1, (std::min(shape.height, shape.width) + 4) / 8);
  }
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const auto cell = [&](choice::Row row) -> auto& { return table[row * samples.size() + i]; };
    auto random = random_for(samples[i], 0);
    cell(choice::stored_index) = data_->stored(samples[i]);
    cell(choice::label) = data_->labels[cell(choice::stored_index)];
    const bool flipped = draw_flip(random);
    cell(choice::top) = random.below(2 * reach + 1) - reach;
    cell(choice::left) = random.below(2 * reach + 1) - reach;
    cell(choice::direction) = 1;
    if (flipped && data_->files) {
      // The decoder has flipped the image already, so only the shift is mirrored.
      cell(choice::left) *= -1;
    } else if (flipped) {
      cell(choice::left) += shape.width - 1;
      cell(choice::direction) = -1;
    }
    cell(choice::cutout_row) = random.below(shape.height);
    cell(choice::cutout_column) = random.below(shape.width);
  }
}

}  // namespace yoke::trainer
