#include <fmt/format.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

thread_local std::string first_tiff_error;

void note_tiff_error(const char* /*module*/, const char* format, va_list arguments) {
  std::array<char, 256> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  if (first_tiff_error.empty()) first_tiff_error = text.data();
}

struct TiffBytes {
  std::string_view file;
  toff_t position = 0;

  static tmsize_t read(thandle_t handle, void* out, tmsize_t most) {
    auto& [file, position] = *static_cast<TiffBytes*>(handle);
    const auto count =
        file.copy(static_cast<char*>(out), most, std::min<toff_t>(position, file.size()));
    position += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    auto& [file, position] = *static_cast<TiffBytes*>(handle);
    if (whence == SEEK_CUR) offset += position;
    if (whence == SEEK_END) offset += file.size();
    return position = offset;
  }

  static toff_t size(thandle_t handle) { return static_cast<TiffBytes*>(handle)->file.size(); }
};

template <class T>
T tiff_field(TIFF* tiff, ttag_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(tiff, tag, &value);
  return value;
}

}  // namespace

Image decode_tiff(std::string_view file) {
  static std::once_flag handlers;
  std::call_once(handlers, [] {
    TIFFSetErrorHandler(note_tiff_error);
    TIFFSetWarningHandler(nullptr);
  });
  first_tiff_error.clear();
  TiffBytes bytes{file};
  const std::unique_ptr<TIFF, decltype(&TIFFClose)> owner(
      TIFFClientOpen(
          "TIFF", "rm", &bytes, TiffBytes::read, TiffBytes::read, TiffBytes::seek,
          [](thandle_t) { return 0; }, TiffBytes::size, nullptr, nullptr),
      TIFFClose);
  auto* tiff = owner.get();
  if (tiff == nullptr) throw std::runtime_error("damaged TIFF: " + first_tiff_error);
  const auto width = tiff_field<std::uint32_t>(tiff, TIFFTAG_IMAGEWIDTH);
  const auto height = tiff_field<std::uint32_t>(tiff, TIFFTAG_IMAGELENGTH);
  check_pixel_count(width, height);
  if (tiff_field<std::uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT) {
    throw std::runtime_error("its pixels are signed or floating-point numbers, of no known range");
  }
  // libtiff can only mirror, so it is asked for the rows as they are stored.
  const auto orientation = tiff_field<std::uint16_t>(tiff, TIFFTAG_ORIENTATION);
  std::vector<std::uint32_t> pixels(std::size_t{width} * height);
  if (TIFFReadRGBAImageOriented(tiff, width, height, pixels.data(), orientation, 1) == 0) {
    throw std::runtime_error("unreadable TIFF: " + first_tiff_error);
  }

  Image image{static_cast<int>(width), static_cast<int>(height), {}};
  image.rgb.reserve(3 * pixels.size());
  for (const auto pixel : pixels) {
    // The colours come multiplied by their alpha.
    const auto white = 255 - TIFFGetA(pixel);
    image.traits.transparent |= white > 0;
    for (const auto colour : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) {
      image.rgb.push_back(std::min<std::uint32_t>(colour + white, 255));
    }
  }
  auto traits = image.traits;
  if (tiff_field<std::uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE) == 16) {
    traits.largest_of_16_bits = std::ranges::max(image.rgb) << 8 | 0xFF;
  }
  image = upright(std::move(image), orientation);
  image.traits = traits;
  return image;
}

}  // namespace yoke::trainer
