#include "trainer/engine/feeder.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <cstring>
#include <utility>

#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

/// The rows of the table that is sent to the device with each batch.
enum Choice { stored_index, label, top, left, direction, blank_row, blank_column, choice_count };

constexpr std::size_t batches_ahead = 3;
constexpr std::int64_t cached_floats = 1 << 16;

}  // namespace

RawBatch RawBatch::to(c10::Device device) const {
  const auto moved = [&](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.to(device, /*non_blocking=*/true) : tensor;
  };
  return {samples, whole, moved(choices), moved(pixels)};
}

std::int64_t append_pieces(std::deque<Samples>& batches, std::span<const std::int64_t> samples, std::int64_t size) {
  const auto pieces = std::max<std::int64_t>(1, (std::ssize(samples) + size - 1) / size);
  // Even pieces, so that none is too small for batch norm.
  for (int piece = 0; piece < pieces; ++piece) {
    const auto [first, count] = share(std::ssize(samples), piece, static_cast<int>(pieces));
    batches.emplace_back(samples.begin() + first, samples.begin() + first + count);
  }
  return pieces;
}

Feeder::Feeder(World& world, const Dataset& data, const Preprocessing& preprocessing, c10::Device device,
               std::int64_t seed)
    : world_(world), data_(data), device_(device), seed_(seed) {
  const auto& shape = data.shape;
  const auto deviation = at::tensor(preprocessing.std);
  // For a whole row, as a CPU's vectors are longer than a pixel.
  gain_ = (deviation * 255).reciprocal().repeat({shape.width, 1}).to(device, at::kFloat);
  offset_ = (-at::tensor(preprocessing.mean) / deviation).repeat({shape.width, 1}).to(device, at::kFloat);
  rows_ = at::arange(shape.height, at::TensorOptions(at::kLong).device(device)).view({1, -1, 1});
  columns_ = at::arange(shape.width, rows_.options()).view({1, 1, -1});
  if (data.files) {
    const auto& self = world.members()[world.rank()];
    auto cpus = self.cpus;
    cpus.insert(cpus.end(), self.spare_cpus.begin(), self.spare_cpus.end());
    pool_.emplace(cpus);
    return;
  }
  resident_ =
      at::from_blob(data.pixels.get(), {std::ssize(data.labels), shape.height, shape.width, shape.channels}, at::kByte);
  if (resident_.numel() <= device_memory_limit() / 4) resident_ = resident_.to(device);
}

void Feeder::start(std::deque<Samples> batches, Augmentation augment, std::int64_t epoch) {
  augment_ = augment;
  if (!data_.files) augment_.padded_crop |= std::exchange(augment_.resized_crop, false);
  epoch_ = epoch;
  waiting_ = std::move(batches);
  decoding_.clear();
  decode_ahead();
}

Random Feeder::random_for(std::int64_t sample, std::uint64_t purpose) const {
  return {static_cast<std::uint64_t>(seed_), static_cast<std::uint64_t>(epoch_), static_cast<std::uint64_t>(sample),
          purpose};
}

at::Tensor Feeder::host_tensor(at::IntArrayRef sizes, c10::ScalarType type) const {
  return at::empty(sizes, at::TensorOptions(type).pinned_memory(device_.is_cuda()));
}

void Feeder::decode_ahead() {
  const auto& shape = data_.shape;
  for (; pool_ && !waiting_.empty() && decoding_.size() < batches_ahead; waiting_.pop_front()) {
    const auto& samples = waiting_.front();
    auto batch = std::make_shared<Decoding>(
        Decoding{samples, host_tensor({std::ssize(samples), shape.height, shape.width, shape.channels}, at::kByte),
                 std::vector<std::string>(samples.size())});
    std::vector<ImageFiles::View> views(samples.size());
    for (std::size_t i = 0; i < samples.size(); ++i) {
      auto random = random_for(samples[i], 0);
      views[i] = {augment_.resized_crop ? std::optional(random_for(samples[i], 1)) : std::nullopt, is_flipped(random)};
    }
    auto done = pool_->for_each(samples.size(),
                                [this, batch, views, pixels = batch->pixels.data_ptr<std::uint8_t>()](std::size_t i) {
                                  try {
                                    data_.files->load(batch->samples[i], views[i], pixels + i * data_.shape.size());
                                  } catch (const std::exception& error) {
                                    batch->errors[i] = error.what();
                                  }
                                  world_.progress();
                                });
    decoding_.emplace_back(batch, std::move(done));
  }
}

RawBatch Feeder::take_decoded() {
  auto [batch, done] = std::move(decoding_.front());
  decoding_.pop_front();
  done.get();
  decode_ahead();
  auto* pixels = batch->pixels.data_ptr<std::uint8_t>();
  const auto bytes = static_cast<std::size_t>(data_.shape.size());
  Samples samples;
  for (std::size_t i = 0; i < batch->samples.size(); ++i) {
    if (!batch->errors[i].empty()) {
      bad_files_[data_.files->path(batch->samples[i])] = batch->errors[i];
      continue;
    }
    if (samples.size() != i) std::memcpy(pixels + samples.size() * bytes, pixels + i * bytes, bytes);
    samples.push_back(batch->samples[i]);
  }
  return {samples, samples.size() == batch->samples.size(), {}, batch->pixels.narrow(0, 0, std::ssize(samples))};
}

at::Tensor Feeder::choices_for(const Samples& samples) const {
  auto table = host_tensor({choice_count, std::ssize(samples)}, at::kLong);
  auto cell = table.accessor<std::int64_t, 2>();
  const auto& shape = data_.shape;
  const auto reach =
      augment_.padded_crop ? std::max<std::int64_t>(1, (std::min(shape.height, shape.width) + 4) / 8) : 0;
  for (std::int64_t i = 0; i < std::ssize(samples); ++i) {
    auto random = random_for(samples[i], 0);
    cell[stored_index][i] = data_.stored(samples[i]);
    cell[label][i] = data_.labels[cell[stored_index][i]];
    const bool flipped = is_flipped(random);
    cell[top][i] = random.below(2 * reach + 1) - reach;
    const auto shift = random.below(2 * reach + 1) - reach;
    // Files are mirrored as they are decoded.
    cell[direction][i] = flipped && !pool_ ? -1 : 1;
    cell[left][i] = !flipped ? shift : pool_ ? -shift : shift + shape.width - 1;
    cell[blank_row][i] = random.below(shape.height);
    cell[blank_column][i] = random.below(shape.width);
  }
  return table;
}

/// Takes bytes as samples, rows, columns and channels. Gives floats that are indexed in PyTorch's order.
at::Tensor Feeder::transform(at::Tensor pixels, const at::Tensor& choices, Augmentation augment) const {
  const auto& shape = data_.shape;
  const auto count = pixels.size(0);
  const auto choice = [&](Choice which) { return choices[which].view({-1, 1, 1}); };
  if (augment.padded_crop || (augment.flip && !pool_)) {
    const auto rows = rows_ + choice(top);
    const auto columns = columns_ * choice(direction) + choice(left);
    const auto near_rows = rows.clamp(0, shape.height - 1);
    const auto near_columns = columns.clamp(0, shape.width - 1);
    const auto source = (near_rows * shape.width + near_columns).view({count, -1, 1}).expand({-1, -1, shape.channels});
    pixels = pixels.view({count, -1, shape.channels}).gather(1, source).view(pixels.sizes());
    if (augment.padded_crop) pixels.mul_(((rows == near_rows) & (columns == near_columns)).unsqueeze(3));
  }
  auto images = at::empty({count, shape.height, shape.width, gain_.size(1)}, gain_.options());
  // A CPU takes as many at a time as stay in its cache.
  const auto at_once = device_.is_cpu() ? cached_floats / images[0].numel() + 1 : count;
  for (std::int64_t first = 0; first < count; first += at_once) {
    auto part = images.slice(0, first, first + at_once).copy_(pixels.slice(0, first, first + at_once));
    at::addcmul_out(part, offset_, part, gain_);
  }
  if (augment.cutout) {
    const auto within = [](const at::Tensor& distance, std::int64_t side) {
      return (distance >= -side / 4) & (distance < side / 4);
    };
    images.masked_fill_(
        (within(rows_ - choice(blank_row), shape.height) & within(columns_ - choice(blank_column), shape.width))
            .unsqueeze(3),
        0);
  }
  return images.permute({0, 3, 1, 2});
}

RawBatch Feeder::fetch() {
  RawBatch raw;
  if (pool_) {
    raw = take_decoded();
  } else {
    raw.samples = std::move(waiting_.front());
    waiting_.pop_front();
  }
  if (raw.samples.empty()) return raw;
  raw.choices = choices_for(raw.samples);
  if (!pool_ && resident_.is_cpu()) {
    raw.pixels = host_tensor({raw.choices.size(1), resident_.size(1), resident_.size(2), resident_.size(3)}, at::kByte);
    at::index_select_out(raw.pixels, resident_, 0, raw.choices[stored_index]);
  }
  return raw;
}

Batch Feeder::prepare(const RawBatch& on_device) const {
  const auto& [samples, whole, choices, pixels] = on_device;
  if (samples.empty()) return {};
  return {samples,
          transform(pixels.defined() ? pixels : resident_.index_select(0, choices[stored_index]), choices, augment_),
          choices[label]};
}

Batch Feeder::stand_in(std::int64_t count) const {
  const auto& shape = data_.shape;
  const auto pixels =
      at::randint(256, {count, shape.height, shape.width, shape.channels}, rows_.options().dtype(at::kByte));
  return {{}, transform(pixels, {}, {}), at::zeros({count}, rows_.options())};
}

}  // namespace yoke::trainer
