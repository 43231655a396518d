#include "trainer/data/batch_transform.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

namespace yoke::trainer {
namespace {

constexpr std::int64_t floats_in_cache = 1 << 16;

/// Returns a row of the table, in a shape that broadcasts over each image's pixels.
at::Tensor per_image(const at::Tensor& choices, choice::Row row) {
  return choices[row].view({-1, 1, 1});
}

}  // namespace

BatchTransform::BatchTransform(Shape shape, const Preprocessing& preprocessing, c10::Device device)
    : shape_(shape) {
  const auto deviation = at::tensor(preprocessing.std);
  const auto mean = at::tensor(preprocessing.mean);
  // These cover a whole row, because a CPU's vectors are longer than a pixel.
  gain_ = (deviation * 255).reciprocal().repeat({shape.width, 1}).to(device, at::kFloat);
  offset_ = (-mean / deviation).repeat({shape.width, 1}).to(device, at::kFloat);
  const auto indexes = at::TensorOptions(at::kLong).device(device);
  rows_ = at::arange(shape.height, indexes).view({1, -1, 1});
  columns_ = at::arange(shape.width, indexes).view({1, 1, -1});
}

at::Tensor BatchTransform::apply(at::Tensor pixels, const at::Tensor& choices, bool gathers,
                                 Augmentation augmentation,
                                 const kernels::KernelSet& kernels) const {
  const auto count = gathers ? choices.size(1) : pixels.size(0);
  const bool fits_kernel = count * shape_.height * gain_.numel() <= kernels::most_numbers;
  if (kernels.has(kernels::Kernel::images) && fits_kernel) {
    return in_one_kernel(pixels, choices, gathers, augmentation, kernels);
  }
  if (gathers) pixels = pixels.index_select(0, choices[choice::stored_index]);
  if (augmentation.padded_crop || augmentation.flip) {
    pixels = shift_and_flip(pixels, choices, augmentation.padded_crop);
  }
  const auto images = normalise(pixels);
  if (augmentation.cutout) cut_out(images, choices);
  return images.to(kernels.image_type).permute({0, 3, 1, 2});
}

at::Tensor BatchTransform::in_one_kernel(const at::Tensor& pixels, const at::Tensor& choices,
                                         bool gathers, Augmentation augmentation,
                                         const kernels::KernelSet& kernels) const {
  const auto count = gathers ? choices.size(1) : pixels.size(0);
  const auto images = at::empty({count, shape_.height, shape_.width, gain_.size(1)},
                                gain_.options().dtype(kernels.image_type));
  const auto row_if = [&](bool wanted, choice::Row row) {
    return wanted ? choices.const_data_ptr<std::int64_t>() + row * count : nullptr;
  };
  const bool moves = augmentation.padded_crop || augmentation.flip;
  kernels.backend->run(
      kernels::Images{.count = static_cast<int>(count),
                      .height = static_cast<int>(shape_.height),
                      .width = static_cast<int>(shape_.width),
                      .source_channels = static_cast<int>(shape_.channels),
                      .channels = static_cast<int>(gain_.size(1)),
                      .pixels = pixels.const_data_ptr<std::uint8_t>(),
                      .stored_index = row_if(gathers, choice::stored_index),
                      .top = row_if(moves, choice::top),
                      .left = row_if(moves, choice::left),
                      .direction = row_if(moves, choice::direction),
                      .cutout_row = row_if(augmentation.cutout, choice::cutout_row),
                      .cutout_column = row_if(augmentation.cutout, choice::cutout_column),
                      .gain = gain_.const_data_ptr<float>(),
                      .offset = offset_.const_data_ptr<float>(),
                      .images = images.data_ptr(),
                      .as_floats = kernels.image_type == at::kFloat});
  return images.permute({0, 3, 1, 2});
}

at::Tensor BatchTransform::shift_and_flip(const at::Tensor& pixels, const at::Tensor& choices,
                                          bool pad_with_zeros) const {
  const auto count = pixels.size(0);
  const auto rows = rows_ + per_image(choices, choice::top);
  const auto columns =
      columns_ * per_image(choices, choice::direction) + per_image(choices, choice::left);
  const auto near_rows = rows.clamp(0, shape_.height - 1);
  const auto near_columns = columns.clamp(0, shape_.width - 1);
  const auto source = (near_rows * shape_.width + near_columns)
                          .view({count, -1, 1})
                          .expand({-1, -1, shape_.channels});
  auto moved = pixels.view({count, -1, shape_.channels}).gather(1, source).view(pixels.sizes());
  if (pad_with_zeros) moved.mul_(((rows == near_rows) & (columns == near_columns)).unsqueeze(3));
  return moved;
}

/// Grey pixels are repeated if the preprocessing has three channels.
at::Tensor BatchTransform::normalise(const at::Tensor& pixels) const {
  const auto count = pixels.size(0);
  auto images = at::empty({count, shape_.height, shape_.width, gain_.size(1)}, gain_.options());
  // A CPU takes as many images at a time as stay in its cache.
  const auto at_once = images.is_cpu() ? floats_in_cache / images[0].numel() + 1 : count;
  for (std::int64_t first = 0; first < count; first += at_once) {
    auto part = images.slice(0, first, first + at_once);
    part.copy_(pixels.slice(0, first, first + at_once));
    at::addcmul_out(part, offset_, part, gain_);
  }
  return images;
}

void BatchTransform::cut_out(const at::Tensor& images, const at::Tensor& choices) const {
  const auto within = [](const at::Tensor& distance, std::int64_t side) {
    return (distance >= -side / 4) & (distance < side / 4);
  };
  const auto in_rows = within(rows_ - per_image(choices, choice::cutout_row), shape_.height);
  const auto in_columns =
      within(columns_ - per_image(choices, choice::cutout_column), shape_.width);
  images.masked_fill_((in_rows & in_columns).unsqueeze(3), 0);
}

}  // namespace yoke::trainer
