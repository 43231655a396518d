// libpng's simplified API always applies a file's gamma, and Pillow never does. So this file uses
// the full API, which changes no sample unless it is asked to.

#include <png.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

/// It is safe to throw through libpng, which expects to be left by longjmp().
[[noreturn]] void throw_png_error(png_structp /*png*/, const char* message) {
  throw std::runtime_error(message);
}

void read_png_bytes(png_structp png, png_bytep into, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it is cut short");
  std::memcpy(into, rest.data(), count);
  rest.remove_prefix(count);
}

struct PngDecoder {
  PngDecoder() {
    if (info != nullptr) return;
    png_destroy_read_struct(&png, nullptr, nullptr);
    throw std::bad_alloc();
  }
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_png_error,
                                           [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

/// Keeps the high byte of each 16-bit sample, and returns the largest of the colours.
int keep_high_bytes(std::vector<std::uint8_t>& samples, std::size_t channels) {
  int largest = 0;
  for (std::size_t i = 0; i < samples.size() / 2; ++i) {
    if (i % channels < 3) largest = std::max(largest, samples[2 * i] << 8 | samples[2 * i + 1]);
    samples[i] = samples[2 * i];
  }
  samples.resize(samples.size() / 2);
  return largest;
}

}  // namespace

Image decode_png(std::string_view file) {
  PngDecoder decoder;
  auto* png = decoder.png;
  auto* info = decoder.info;
  png_set_read_fn(png, &file, read_png_bytes);
  // This skips every ancillary chunk but tRNS, so that a faulty colour profile does no harm.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_read_info(png, info);
  check_pixel_count(png_get_image_width(png, info), png_get_image_height(png, info));
  png_set_expand(png);
  png_set_gray_to_rgb(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);

  const auto stride = png_get_rowbytes(png, info);
  const auto width = static_cast<int>(png_get_image_width(png, info));
  const auto height = static_cast<int>(png_get_image_height(png, info));
  std::vector<std::uint8_t> samples(stride * height);
  std::vector<png_bytep> rows;
  while (std::ssize(rows) < height) rows.push_back(&samples[stride * rows.size()]);
  png_read_image(png, rows.data());

  const auto channels = png_get_channels(png, info);
  std::optional<int> largest;
  if (png_get_bit_depth(png, info) == 16) largest = keep_high_bytes(samples, channels);
  auto image = channels == 4 ? over_white(samples.data(), width, height)
                             : Image{width, height, std::move(samples)};
  image.traits.largest_of_16_bits = largest;
  return image;
}

}  // namespace yoke::trainer
