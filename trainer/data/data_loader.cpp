#include "trainer/data/data_loader.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <numeric>

#include "yoke/torch/device.hpp"

namespace yoke::trainer {

DataLoader::DataLoader(World& world, const Dataset& data, const Preprocessing& preprocessing,
                       c10::Device device, std::int64_t seed, bool spare_device)
    : data_(data),
      device_(device),
      seed_(seed),
      augmenter_(data, {}, seed, 0),
      transform_(data.shape, preprocessing, device),
      mixer_(preprocessing, device) {
  if (data.files) {
    decoder_.emplace(world, data);
    return;
  }
  const auto& [channels, height, width] = data.shape;
  all_pixels_ = at::from_blob(data.pixels.get(), {std::ssize(data.labels), height, width, channels},
                              at::kByte);
  if (spare_device || all_pixels_.numel() > device_memory_limit() / 4) return;
  all_pixels_ = all_pixels_.to(device);
}

void DataLoader::start(std::deque<Samples> batches, Augmentation augmentation, std::int64_t epoch,
                       std::int64_t taken_together) {
  batches_ahead_ = taken_together + 2;
  augmenter_ = Augmenter(data_, augmentation, seed_, epoch);
  waiting_ = std::move(batches);
  if (!decoder_) return;
  decoder_->clear();
  decoding_.clear();
  decode_ahead();
}

void DataLoader::append(std::deque<Samples> batches) {
  std::ranges::move(batches, std::back_inserter(waiting_));
  if (decoder_) decode_ahead();
}

at::Tensor DataLoader::host_tensor(at::IntArrayRef sizes, c10::ScalarType type) const {
  return at::empty(sizes, at::TensorOptions(type).pinned_memory(device_.is_cuda()));
}

at::Tensor DataLoader::host_pixels(std::int64_t count) const {
  const auto& [channels, height, width] = data_.shape;
  return host_tensor({count, height, width, channels}, at::kByte);
}

void DataLoader::decode_ahead() {
  for (; !waiting_.empty() && std::ssize(decoding_) < batches_ahead_; waiting_.pop_front()) {
    const auto& pixels = decoding_.emplace_back(host_pixels(std::ssize(waiting_.front())));
    std::shared_ptr<std::uint8_t> memory(std::make_shared<at::Tensor>(pixels),
                                         pixels.data_ptr<std::uint8_t>());
    decoder_->submit(std::move(waiting_.front()), augmenter_, std::move(memory));
  }
}

std::string DataLoader::read_failure(std::int64_t batches) {
  if (!decoder_) return {};
  return decoder_->wait(batches);
}

RawBatch DataLoader::fetch() {
  RawBatch batch;
  at::Tensor pixels;
  if (decoder_) {
    batch.samples = decoder_->take();
    batch.unreadable = decoding_.front().size(0) - std::ssize(batch.samples);
    pixels = decoding_.front().narrow(0, 0, std::ssize(batch.samples));
    decoding_.pop_front();
    decode_ahead();
  } else {
    batch.samples = std::move(waiting_.front());
    waiting_.pop_front();
  }
  if (batch.samples.empty()) return batch;

  const auto count = std::ssize(batch.samples);
  const auto choices = host_tensor({choice::row_count, count}, at::kLong);
  augmenter_.fill_table(batch.samples, choices.data_ptr<std::int64_t>());
  if (!decoder_ && !device_has_all_pixels()) {
    pixels = host_pixels(count);
    at::index_select_out(pixels, all_pixels_, 0, choices[choice::stored_index]);
  }
  batch.tensors = {choices};
  if (pixels.defined()) batch.tensors.push_back(pixels);
  if (augmenter_.on_device().blends()) {
    const auto& blends =
        batch.tensors.emplace_back(host_tensor({blend::row_count, count}, at::kFloat));
    augmenter_.fill_blends(batch.samples, blends.data_ptr<float>());
  }
  return batch;
}

bool DataLoader::device_has_all_pixels() const {
  return all_pixels_.defined() && all_pixels_.device().type() == device_.type();
}

Batch DataLoader::prepare(const std::vector<at::Tensor>& on_device,
                          const kernels::KernelSet& kernels) const {
  const auto& choices = on_device.front();
  const bool gathers = device_has_all_pixels();
  const auto augmentation = augmenter_.on_device();
  const Batch batch{transform_.apply(gathers ? all_pixels_ : on_device[1], choices, gathers,
                                     augmentation, kernels),
                    choices[choice::label]};
  return augmentation.blends() ? mixer_.apply(batch, on_device.back(), augmentation) : batch;
}

kernels::Site DataLoader::site(Augmentation augmentation) const {
  const Augmenter augmenter(data_, augmentation, seed_, 0);
  const auto in_training = augmenter.on_device();
  const bool gathers = device_has_all_pixels();
  const auto prepare = [=, this](const kernels::Draw& draw) {
    Samples samples(draw.samples);
    std::iota(samples.begin(), samples.end(), 0);
    const auto table = at::empty({choice::row_count, draw.samples}, at::kLong);
    augmenter.fill_table(samples, table.data_ptr<std::int64_t>());
    const auto choices = table.to(device_);
    const auto pixels = gathers ? all_pixels_ : random_pixels(draw.samples);
    return kernels::Experiment{[=, this](const kernels::KernelSet& kernels, bool training) {
      return kernels::Tensors{transform_.apply(pixels, choices, gathers,
                                               training ? in_training : Augmentation{}, kernels)};
    }};
  };
  const auto& [channels, height, width] = data_.shape;
  const auto shape =
      fmt::format("{}x{}x{}, gather {}, crop {}, flip {}, cutout {}", channels, height, width,
                  gathers, in_training.padded_crop, in_training.flip, in_training.cutout);
  return {kernels::Kernel::images, shape, prepare};
}

at::Tensor DataLoader::random_pixels(std::int64_t count) const {
  const auto& [channels, height, width] = data_.shape;
  return at::randint(256, {count, height, width, channels}, at::device(device_).dtype(at::kByte));
}

Batch DataLoader::noise(std::int64_t count) const {
  return {transform_.apply(random_pixels(count), {}, /*gathers=*/false, {}, {}),
          at::zeros({count}, at::device(device_).dtype(at::kLong))};
}

BadSamples DataLoader::take_bad_files() {
  if (!decoder_) return {};
  return decoder_->take_bad_files();
}

}  // namespace yoke::trainer
