#include "trainer/data/data_loader.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

constexpr std::size_t batches_ahead = 3;

}  // namespace

DataLoader::DataLoader(World& world, const Dataset& data, const Preprocessing& preprocessing,
                       c10::Device device, std::int64_t seed)
    : data_(data),
      device_(device),
      seed_(seed),
      augmenter_(data, {}, seed, 0),
      transform_(data.shape, preprocessing, device) {
  if (data.files) {
    decoder_.emplace(world, data);
    return;
  }
  const auto& [channels, height, width] = data.shape;
  all_pixels_ = at::from_blob(data.pixels.get(), {std::ssize(data.labels), height, width, channels},
                              at::kByte);
  if (all_pixels_.numel() <= device_memory_limit() / 4) all_pixels_ = all_pixels_.to(device);
}

void DataLoader::start(std::deque<Samples> batches, Augmentation augmentation, std::int64_t epoch) {
  augmenter_ = Augmenter(data_, augmentation, seed_, epoch);
  waiting_ = std::move(batches);
  if (!decoder_) return;
  decoder_->clear();
  decoding_.clear();
  decode_ahead();
}

at::Tensor DataLoader::host_tensor(at::IntArrayRef sizes, c10::ScalarType type) const {
  return at::empty(sizes, at::TensorOptions(type).pinned_memory(device_.is_cuda()));
}

at::Tensor DataLoader::host_pixels(std::int64_t count) const {
  const auto& [channels, height, width] = data_.shape;
  return host_tensor({count, height, width, channels}, at::kByte);
}

void DataLoader::decode_ahead() {
  for (; !waiting_.empty() && decoding_.size() < batches_ahead; waiting_.pop_front()) {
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
  if (!decoder_ && all_pixels_.is_cpu()) {
    pixels = host_pixels(count);
    at::index_select_out(pixels, all_pixels_, 0, choices[choice::stored_index]);
  }
  batch.tensors = {choices};
  if (pixels.defined()) batch.tensors.push_back(pixels);
  return batch;
}

Batch DataLoader::prepare(const std::vector<at::Tensor>& on_device) const {
  const auto& choices = on_device.front();
  auto pixels = on_device.size() > 1 ? on_device[1]
                                     : all_pixels_.index_select(0, choices[choice::stored_index]);
  return {transform_.apply(std::move(pixels), choices, augmenter_.on_device()),
          choices[choice::label]};
}

Batch DataLoader::noise(std::int64_t count) const {
  const auto& [channels, height, width] = data_.shape;
  const at::TensorOptions options(device_);
  const auto pixels = at::randint(256, {count, height, width, channels}, options.dtype(at::kByte));
  return {transform_.apply(pixels, {}, {}), at::zeros({count}, options.dtype(at::kLong))};
}

BadSamples DataLoader::take_bad_files() {
  if (!decoder_) return {};
  return decoder_->take_bad_files();
}

}  // namespace yoke::trainer
