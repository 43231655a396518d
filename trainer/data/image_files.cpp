#include "trainer/data/image_files.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>

#include "yoke/telemetry.hpp"

namespace yoke::trainer {
namespace {

constexpr std::uintmax_t largest_file = 512 << 20;
/// Of a panorama, only the middle is kept.
constexpr double widest_aspect = 3;
constexpr std::int64_t word_bytes = sizeof(std::int64_t);
using Size = std::array<int, 2>;

Box centred(double width, double height, Size within) {
  return {(within[0] - width) / 2, (within[1] - height) / 2, width, height};
}

Box centre_crop(Size size, Shape shape, double ratio) {
  const auto width = static_cast<double>(shape.width);
  const auto height = static_cast<double>(shape.height);
  const double scale = ratio * std::min(size[0] / width, size[1] / height);
  // On whole pixels, so that a crop at the right scale is a copy and is not blurred.
  const Box box = centred(std::max(1.0, std::round(scale * width)), std::max(1.0, std::round(scale * height)), size);
  return {std::floor(box.left), std::floor(box.top), box.width, box.height};
}

/// From 8% to all of the area, with an aspect from 3:4 to 4:3 (Szegedy et al. 2014).
Box random_crop(Size size, Shape shape, Random& random) {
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

std::string read_whole(const std::string& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) throw std::runtime_error(error.message());
  if (size > largest_file) throw std::runtime_error("it is larger than 512 MiB");
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    throw std::runtime_error(std::strerror(errno));
  }
  return bytes;
}

}  // namespace

ImageFiles::ImageFiles(World& world, std::filesystem::path root, std::string paths, Shape shape, double crop_ratio,
                       std::int64_t cache_bytes)
    : root_(std::move(root)),
      paths_(std::move(paths)),
      shape_(shape),
      crop_ratio_(crop_ratio),
      working_side_(
          static_cast<int>(std::lround(static_cast<double>(std::max(shape.width, shape.height)) / crop_ratio))) {
  for (std::size_t at = 0; at < paths_.size(); at = paths_.find('\0', at) + 1) starts_.push_back(at);
  world.host().all_reduce({&cache_bytes, 1, DataType::int64}, Reduction::min, nullptr);
  cache_bytes_ = cache_bytes + (std::ssize(starts_) + 1) * word_bytes;
  cache_ = world.share(cache_bytes_).data;
}

std::atomic_ref<std::int64_t> ImageFiles::word(std::int64_t index) const {
  return std::atomic_ref(reinterpret_cast<std::int64_t*>(cache_.get())[index]);
}

Image ImageFiles::working_copy(std::int64_t sample) const {
  const double start = seconds_now();
  const auto file = read_whole(path(sample));
  reading_ += seconds_now() - start;
  Image image = decode_image(file, working_side_);
  const double side = std::min(image.width, image.height);
  const double scale = std::min(1.0, working_side_ / side);
  const Box box = centred(std::min<double>(image.width, widest_aspect * side),
                          std::min<double>(image.height, widest_aspect * side), {image.width, image.height});
  Image copy{static_cast<int>(std::lround(box.width * scale)), static_cast<int>(std::lround(box.height * scale)), {}};
  if (copy.width == image.width && copy.height == image.height) return image;
  copy.rgb.resize(std::size_t{3} * copy.width * copy.height);
  resample(image.rgb, image.width, box, copy.width, copy.height, copy.rgb.data());
  return copy;
}

void ImageFiles::remember(std::int64_t sample, const Image& image) const {
  const Size size{image.width, image.height};
  const auto bytes = std::ssize(image.rgb) + static_cast<std::int64_t>(sizeof size);
  const auto at = (std::ssize(starts_) + 1) * word_bytes + word(0).fetch_add(bytes);
  if (at + bytes > cache_bytes_) return;
#ifdef MADV_POPULATE_WRITE
  // One call in place of a fault for each page. An older kernel refuses it.
  const auto into_page = at % sysconf(_SC_PAGESIZE);
  madvise(cache_.get() + at - into_page, into_page + bytes, MADV_POPULATE_WRITE);
#endif
  std::memcpy(cache_.get() + at, size.data(), sizeof size);
  std::copy(image.rgb.begin(), image.rgb.end(), cache_.get() + at + sizeof size);
  word(sample + 1) = at;
}

void ImageFiles::load(std::int64_t sample, View view, std::uint8_t* out) const {
  const double start = seconds_now();
  Image decoded;
  Size size{};
  const std::uint8_t* rgb = nullptr;
  if (const std::int64_t at = word(sample + 1); at != 0) {
    std::memcpy(size.data(), cache_.get() + at, sizeof size);
    rgb = cache_.get() + at + sizeof size;
  } else {
    decoded = working_copy(sample);
    remember(sample, decoded);
    size = {decoded.width, decoded.height};
    rgb = decoded.rgb.data();
  }
  std::vector<std::uint8_t> colour(shape_.channels == 3 ? 0 : 3 * shape_.width * shape_.height);
  resample({rgb, std::size_t{3} * size[0] * size[1]}, size[0],
           view.crop ? random_crop(size, shape_, *view.crop) : centre_crop(size, shape_, crop_ratio_),
           static_cast<int>(shape_.width), static_cast<int>(shape_.height), colour.empty() ? out : colour.data(),
           view.mirrored);
  // For a model that was trained on grey: ITU-R 601 luma.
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
