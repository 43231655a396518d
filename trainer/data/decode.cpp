#include <fmt/format.h>
#include <webp/decode.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>

#include "trainer/data/image.hpp"
#include "trainer/data/jpeg_huffman.hpp"

namespace yoke::trainer {
namespace {

enum class ImageFormat { none, jpeg, png, webp, bmp_or_gif };

ImageFormat detect_image_format(std::string_view start) {
  if (start.starts_with("\xFF\xD8\xFF")) return ImageFormat::jpeg;
  if (start.starts_with("\x89PNG")) return ImageFormat::png;
  if (start.starts_with("RIFF") && start.size() >= 12 && start.substr(8, 4) == "WEBP") {
    return ImageFormat::webp;
  }
  // A text file may also begin with "BM", but it has no zero bytes.
  const bool bmp =
      start.starts_with("BM") && start.size() >= 18 && start[16] == 0 && start[17] == 0;
  const bool gif = start.starts_with("GIF87a") || start.starts_with("GIF89a");
  return bmp || gif ? ImageFormat::bmp_or_gif : ImageFormat::none;
}

Image decode_webp(std::string_view file) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(file.data());
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes, file.size(), &features) != VP8_STATUS_OK) {
    throw std::runtime_error("damaged WebP header");
  }
  if (features.has_animation != 0) throw std::runtime_error("animated WebP is not supported");
  check_pixel_count(features.width, features.height);
  const std::unique_ptr<std::uint8_t, decltype(&WebPFree)> rgba(
      WebPDecodeRGBA(bytes, file.size(), nullptr, nullptr), WebPFree);
  if (!rgba) throw std::runtime_error("damaged or cut short");
  return over_white(rgba.get(), features.width, features.height);
}

}  // namespace

bool is_image(std::string_view start) { return detect_image_format(start) != ImageFormat::none; }

Image over_white(const std::uint8_t* rgba, int width, int height) {
  Image image{width, height, std::vector<std::uint8_t>(std::size_t{3} * width * height)};
  for (std::size_t i = 0; i < image.rgb.size(); i += 3, rgba += 4) {
    image.traits.transparent |= rgba[3] != 255;
    for (int c = 0; c < 3; ++c) {
      image.rgb[i + c] = (rgba[c] * rgba[3] + 255 * (255 - rgba[3]) + 127) / 255;
    }
  }
  return image;
}

Image upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const bool transposed = orientation >= 5;
  const bool from_right =
      orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image turned{image.width, image.height, std::vector<std::uint8_t>(image.rgb.size())};
  turned.traits.turned = true;
  if (transposed) std::swap(turned.width, turned.height);
  auto* out = turned.rgb.data();
  for (int y = 0; y < turned.height; ++y) {
    for (int x = 0; x < turned.width; ++x) {
      std::size_t column = x;
      std::size_t row = y;
      if (transposed) std::swap(column, row);
      if (from_right) column = image.width - 1 - column;
      if (from_bottom) row = image.height - 1 - row;
      out = std::copy_n(&image.rgb[3 * (row * image.width + column)], 3, out);
    }
  }
  return turned;
}

void check_pixel_count(std::int64_t width, std::int64_t height) {
  if (width < 1 || height < 1 || width > most_pixels / height) {
    throw std::runtime_error(fmt::format("it has {}x{} pixels, and the limit is {} million", width,
                                         height, most_pixels / 1'000'000));
  }
}

Image decode_image(std::string_view file, int least_side) {
  switch (detect_image_format(file)) {
    case ImageFormat::jpeg:
      try {
        return decode_jpeg(file, least_side, Huffman::fast);
      } catch (const IrregularJpeg&) {
        return decode_jpeg(file, least_side, Huffman::of_libjpeg);
      }
    case ImageFormat::png:
      return decode_png(file);
    case ImageFormat::webp:
      return decode_webp(file);
    case ImageFormat::bmp_or_gif:
      return decode_bmp_or_gif(file);
    case ImageFormat::none:
      break;
  }
  if (file.starts_with("II") || file.starts_with("MM")) return decode_tiff(file);
  throw std::runtime_error(file.empty() ? "it is empty"
                                        : "it is not JPEG, PNG, BMP, GIF, WebP or TIFF");
}

}  // namespace yoke::trainer
