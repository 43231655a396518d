#include "trainer/data/batch_mixer.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/lerp.h>
#include <ATen/ops/tensor.h>

namespace yoke::trainer {
namespace {

at::Tensor blend_of_each(const at::Tensor& blends, blend::Row row) {
  return blends[row].view({-1, 1, 1, 1});
}

}  // namespace

BatchMixer::BatchMixer(const Preprocessing& preprocessing, c10::Device device) {
  const auto for_channels = [&](const std::vector<double>& values) {
    return at::tensor(values).view({1, -1, 1, 1}).to(device, at::kFloat);
  };
  const auto& [channels, height, width] = preprocessing.shape;
  mean_ = for_channels(preprocessing.mean);
  deviation_ = for_channels(preprocessing.std);
  luma_ = for_channels(channels == 3 ? std::vector{0.299, 0.587, 0.114}
                                     : std::vector(channels, 1.0 / static_cast<double>(channels)));
  rows_ = at::arange(height, mean_.options()).view({1, 1, -1, 1});
  columns_ = at::arange(width, mean_.options()).view({1, 1, 1, -1});
}

at::Tensor BatchMixer::jitter(const at::Tensor& images, const at::Tensor& blends) const {
  const auto grey_of = [&](const at::Tensor& pixels) {
    return (pixels * luma_).sum(1, /*keepdim=*/true);
  };
  const auto away_from = [&](const at::Tensor& grey, const at::Tensor& pixels, blend::Row row) {
    return (pixels - grey).mul_(blend_of_each(blends, row)).add_(grey).clamp_(0, 1);
  };
  auto pixels =
      (images * deviation_).add_(mean_).mul_(blend_of_each(blends, blend::brightness)).clamp_(0, 1);
  pixels = away_from(grey_of(pixels).mean({2, 3}, /*keepdim=*/true), pixels, blend::contrast);
  pixels = away_from(grey_of(pixels), pixels, blend::saturation);
  return pixels.sub_(mean_).div_(deviation_);
}

Batch BatchMixer::apply(Batch batch, const at::Tensor& blends, Augmentation augmentation) const {
  auto images = batch.images.to(at::kFloat);
  if (augmentation.jitter) images = jitter(images, blends);
  if (augmentation.mixes()) {
    const auto between = [&](const at::Tensor& places, blend::Row first, blend::Row end) {
      return (places >= blend_of_each(blends, first)) & (places < blend_of_each(blends, end));
    };
    const auto box =
        between(rows_, blend::top, blend::bottom) & between(columns_, blend::left, blend::right);
    const auto of_other = box * blend_of_each(blends, blend::other_in_box);
    images = at::lerp(images, images.flip(0), of_other);
    batch.own_shares = 1 - of_other.mean({1, 2, 3});
    batch.other_labels = batch.labels.flip(0);
  }
  batch.images = images.to(batch.images.scalar_type()).contiguous(c10::MemoryFormat::ChannelsLast);
  return batch;
}

}  // namespace yoke::trainer
