// Stored runs resume on these very numbers, so the order in which they are drawn must not change.

#include "trainer/data/augmenter.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace yoke::trainer {
namespace {

/// Draws from Beta(0.2, 0.2), which mixup uses for ImageNet, by Jöhnk's method.
double draw_mixup_share(Random& random) {
  constexpr double alpha = 0.2;
  while (true) {
    const double x = std::pow(random.uniform(0, 1), 1 / alpha);
    const double y = std::pow(random.uniform(0, 1), 1 / alpha);
    if (x + y <= 1 && x + y > 0) return x / (x + y);
  }
}

}  // namespace

Augmenter::Augmenter(const Dataset& data, Augmentation augmentation, std::int64_t seed,
                     std::int64_t epoch)
    : data_(&data), augmentation_(augmentation), seed_(seed), epoch_(epoch) {
  if (!data.files) augmentation_.padded_crop |= std::exchange(augmentation_.resized_crop, false);
}

Augmentation Augmenter::on_device() const {
  return {.padded_crop = augmentation_.padded_crop,
          .flip = augmentation_.flip && !data_->files,
          .cutout = augmentation_.cutout,
          .jitter = augmentation_.jitter,
          .mixup = augmentation_.mixup,
          .cutmix = augmentation_.cutmix};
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

void Augmenter::fill_blends(const std::vector<std::int64_t>& samples, float* table) const {
  constexpr double jitter = 0.4;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const auto set = [&](blend::Row row, double value) {
      table[row * samples.size() + i] = static_cast<float>(value);
    };
    auto random = random_for(samples[i], 2);
    for (const auto row : {blend::brightness, blend::contrast, blend::saturation}) {
      set(row, random.uniform(1 - jitter, 1 + jitter));
    }
    const bool cuts = augmentation_.cutmix && (!augmentation_.mixup || random.below(2) == 1);
    // CutMix's box has a uniform share of the area, less what lies past an edge. Mixup's holds all.
    const double side = cuts ? std::sqrt(random.uniform(0, 1)) : 4;
    const auto set_span = [&](blend::Row first, blend::Row end, std::int64_t pixels) {
      const double centre = random.uniform(0, 1);
      set(first, (centre - side / 2) * static_cast<double>(pixels));
      set(end, (centre + side / 2) * static_cast<double>(pixels));
    };
    set_span(blend::top, blend::bottom, data_->shape.height);
    set_span(blend::left, blend::right, data_->shape.width);
    // An image keeps the larger share of itself, so that none drops out of an epoch.
    const double share = draw_mixup_share(random);
    set(blend::other_in_box, cuts ? 1 : std::min(share, 1 - share));
  }
}

}  // namespace yoke::trainer
