#include "trainer/data/image_files.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "yoke/telemetry.hpp"

namespace yoke::trainer {
namespace {

/// An image with a more extreme aspect ratio than this is cropped to its middle.
constexpr double widest_aspect = 3;
constexpr std::int64_t cache_word_bytes = sizeof(std::int64_t);
using ImageSize = std::array<int, 2>;

Box centred_box(double width, double height, ImageSize within) {
  return {(within[0] - width) / 2, (within[1] - height) / 2, width, height};
}

Box centre_crop(ImageSize size, Shape shape, double ratio) {
  const auto width = static_cast<double>(shape.width);
  const auto height = static_cast<double>(shape.height);
  const double scale = ratio * std::min(size[0] / width, size[1] / height);
  // The box lies on whole pixels, so that a crop at the right scale is an exact copy and is not
  // blurred.
  const Box box = centred_box(std::max(1.0, std::round(scale * width)),
                              std::max(1.0, std::round(scale * height)), size);
  return {std::floor(box.left), std::floor(box.top), box.width, box.height};
}

/// Returns a random resized crop: 8% to 100% of the area, with an aspect ratio from 3:4 to 4:3
/// (Szegedy et al. 2014).
Box random_crop(ImageSize size, Shape shape, Random& random) {
  for (int tries = 0; tries < 10; ++tries) {
    const double area = random.uniform(0.08, 1) * size[0] * size[1];
    const double aspect = std::exp(random.uniform(std::log(0.75), -std::log(0.75)));
    Box box{0, 0, std::sqrt(area * aspect), std::sqrt(area / aspect)};
    if (box.width > size[0] || box.height > size[1]) continue;
    box.left = random.uniform(0, size[0] - box.width);
    box.top = random.uniform(0, size[1] - box.height);
    return box;
  }
  return centre_crop(size, shape, 1);
}

}  // namespace

ImageFiles::ImageFiles(World& world, std::unique_ptr<SampleFiles> files, Shape shape,
                       double crop_ratio, std::int64_t cache_bytes)
    : files_(std::move(files)),
      shape_(shape),
      crop_ratio_(crop_ratio),
      working_side_(static_cast<int>(
          std::lround(static_cast<double>(std::max(shape.width, shape.height)) / crop_ratio))) {
  world.host().all_reduce({&cache_bytes, 1, DataType::int64}, Reduction::min, nullptr);
  cache_bytes_ = cache_bytes + (files_->count() + 1) * cache_word_bytes;
  cache_ = world.share(cache_bytes_).data;
}

std::atomic_ref<std::int64_t> ImageFiles::cache_word(std::int64_t index) const {
  return std::atomic_ref(reinterpret_cast<std::int64_t*>(cache_.get())[index]);
}

Image ImageFiles::decode(std::int64_t sample) const {
  const double start = seconds_now();
  const auto file = files_->read(sample);
  reading_ += seconds_now() - start;
  Image image = decode_image(file, working_side_);
  notes_.add(path(sample), image.traits);
  return image;
}

Image ImageFiles::working_copy(std::int64_t sample) const {
  Image image = decode(sample);
  const double side = std::min(image.width, image.height);
  const double scale = std::min(1.0, working_side_ / side);
  const Box box = centred_box(std::min<double>(image.width, widest_aspect * side),
                              std::min<double>(image.height, widest_aspect * side),
                              {image.width, image.height});
  Image copy{static_cast<int>(std::lround(box.width * scale)),
             static_cast<int>(std::lround(box.height * scale)),
             {}};
  if (copy.width == image.width && copy.height == image.height) return image;
  copy.rgb.resize(std::size_t{3} * copy.width * copy.height);
  resample(image.rgb, image.width, box, copy.width, copy.height, copy.rgb.data());
  return copy;
}

void ImageFiles::add_to_cache(std::int64_t sample, const Image& image) const {
  const ImageSize size{image.width, image.height};
  const auto bytes = std::ssize(image.rgb) + static_cast<std::int64_t>(sizeof size);
  const auto at = (files_->count() + 1) * cache_word_bytes + cache_word(0).fetch_add(bytes);
  if (at + bytes > cache_bytes_) return;
#ifdef MADV_POPULATE_WRITE
  // This one call replaces a page fault for each page. An older kernel refuses it, which is
  // harmless.
  const auto into_page = at % sysconf(_SC_PAGESIZE);
  madvise(cache_.get() + at - into_page, into_page + bytes, MADV_POPULATE_WRITE);
#endif
  std::memcpy(cache_.get() + at, size.data(), sizeof size);
  std::copy(image.rgb.begin(), image.rgb.end(), cache_.get() + at + sizeof size);
  cache_word(sample + 1) = at;
}

void ImageFiles::load(std::int64_t sample, View view, std::uint8_t* out) const {
  const double start = seconds_now();
  Image decoded;
  ImageSize size{};
  const std::uint8_t* rgb = nullptr;
  if (const std::int64_t at = cache_word(sample + 1); at != 0) {
    std::memcpy(size.data(), cache_.get() + at, sizeof size);
    rgb = cache_.get() + at + sizeof size;
  } else {
    decoded = working_copy(sample);
    add_to_cache(sample, decoded);
    size = {decoded.width, decoded.height};
    rgb = decoded.rgb.data();
  }
  std::vector<std::uint8_t> colour(shape_.channels == 3 ? 0 : 3 * shape_.width * shape_.height);
  const Box crop =
      view.crop ? random_crop(size, shape_, *view.crop) : centre_crop(size, shape_, crop_ratio_);
  resample({rgb, std::size_t{3} * size[0] * size[1]}, size[0], crop, static_cast<int>(shape_.width),
           static_cast<int>(shape_.height), colour.empty() ? out : colour.data(), view.mirrored);
  // A model that takes grey images gets the ITU-R 601 luma.
  for (std::size_t i = 0; i < colour.size(); i += 3) {
    *out++ = (299 * colour[i] + 587 * colour[i + 1] + 114 * colour[i + 2] + 500) / 1000;
  }
  loading_ += seconds_now() - start;
}

std::pair<double, double> ImageFiles::take_times() {
  const double reading = reading_.exchange(0);
  return {reading, loading_.exchange(0) - reading};
}

}  // namespace yoke::trainer
