#include <fmt/format.h>
#include <png.h>
#include <webp/decode.h>

#include <memory>
#include <stdexcept>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

enum class Format { none, jpeg, png, webp, bmp_or_gif };

Format format_of(std::string_view start) {
  if (start.starts_with("\xFF\xD8\xFF")) return Format::jpeg;
  if (start.starts_with("\x89PNG")) return Format::png;
  if (start.starts_with("RIFF") && start.size() >= 12 && start.substr(8, 4) == "WEBP") return Format::webp;
  // Text may begin with "BM" too, but holds no zeros.
  const bool bmp = start.starts_with("BM") && start.size() >= 18 && start[16] == 0 && start[17] == 0;
  return bmp || start.starts_with("GIF87a") || start.starts_with("GIF89a") ? Format::bmp_or_gif : Format::none;
}

Image decode_png(std::string_view file) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, file.data(), file.size()) == 0) throw std::runtime_error(png.message);
  check_pixel_count(png.width, png.height);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // or 16 bits would be taken for linear light, and brightened
  std::vector<std::uint8_t> rgba(std::size_t{4} * png.width * png.height);
  if (png_image_finish_read(&png, nullptr, rgba.data(), 0, nullptr) == 0) throw std::runtime_error(png.message);
  return over_white(rgba.data(), static_cast<int>(png.width), static_cast<int>(png.height));
}

Image decode_webp(std::string_view file) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(file.data());
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes, file.size(), &features) != VP8_STATUS_OK) throw std::runtime_error("damaged WebP header");
  if (features.has_animation != 0) throw std::runtime_error("animated WebP is not supported");
  check_pixel_count(features.width, features.height);
  const std::unique_ptr<std::uint8_t, decltype(&WebPFree)> rgba(WebPDecodeRGBA(bytes, file.size(), nullptr, nullptr),
                                                                WebPFree);
  if (!rgba) throw std::runtime_error("damaged or cut short");
  return over_white(rgba.get(), features.width, features.height);
}

}  // namespace

bool is_image(std::string_view start) { return format_of(start) != Format::none; }

Image over_white(const std::uint8_t* rgba, int width, int height) {
  Image image{width, height, std::vector<std::uint8_t>(std::size_t{3} * width * height)};
  for (std::size_t i = 0; i < image.rgb.size(); i += 3, rgba += 4) {
    for (int c = 0; c < 3; ++c) image.rgb[i + c] = (rgba[c] * rgba[3] + 255 * (255 - rgba[3]) + 127) / 255;
  }
  return image;
}

void check_pixel_count(std::int64_t width, std::int64_t height) {
  if (width < 1 || height < 1 || width > most_pixels / height) {
    throw std::runtime_error(
        fmt::format("it has {}x{} pixels, and the limit is {} million", width, height, most_pixels / 1'000'000));
  }
}

Image decode_image(std::string_view file, int least_side) {
  switch (format_of(file)) {
    case Format::jpeg:
      return decode_jpeg(file, least_side);
    case Format::png:
      return decode_png(file);
    case Format::webp:
      return decode_webp(file);
    case Format::bmp_or_gif:
      return decode_bmp_or_gif(file);
    case Format::none:
      break;
  }
  throw std::runtime_error(file.empty() ? "it is empty" : "it is not JPEG, PNG, BMP, GIF or WebP");
}

}  // namespace yoke::trainer
