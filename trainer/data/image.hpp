#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace yoke::trainer {

/// What decoding has done to a file that Pillow's convert("RGB") would not do.
struct ImageTraits {
  bool turned = false, transparent = false;
  std::optional<int> largest_of_16_bits;  ///< A file of 8 bits or fewer has none.
};

/// An image in row-major order, with a red, a green and a blue byte for each pixel.
struct Image {
  int width = 0, height = 0;
  std::vector<std::uint8_t> rgb;
  ImageTraits traits{};
};

inline constexpr std::int64_t most_pixels = 120'000'000;

/// Returns whether a file that begins with `start` is JPEG, PNG, BMP, GIF or WebP. The first 18
/// bytes are enough. It leaves out TIFF, whose first bytes cameras' raw files have too.
bool is_image(std::string_view start);

/// Returns the pixels that Pillow gives, except that a JPEG is turned upright, transparency is
/// composited over white, and 16-bit grey keeps its high byte. A JPEG may be decoded at a reduced
/// scale, as long as no side falls below `least_side`. Throws std::runtime_error if the file is
/// damaged. An image of more than most_pixels is refused likewise, before it is decoded.
Image decode_image(std::string_view file, int least_side);

// These are the helpers of decode_image().
enum class Huffman { fast, of_libjpeg };
/// With Huffman::fast, it may throw IrregularJpeg.
Image decode_jpeg(std::string_view file, int least_side, Huffman huffman);
Image decode_png(std::string_view file);
Image decode_bmp_or_gif(std::string_view file);
Image decode_tiff(std::string_view file);
/// Turns an image by an EXIF orientation, from 1 (upright) to 8.
Image upright(Image image, int orientation);
Image over_white(const std::uint8_t* rgba, int width, int height);
void check_pixel_count(std::int64_t width, std::int64_t height);

/// A rectangle within an image, in pixels.
struct Box {
  double left = 0, top = 0, width = 0, height = 0;
};

/// Resizes `box` to `width` by `height`. The source image is `columns` pixels wide. The filter is a
/// triangle that widens when the image shrinks, like Pillow's "bilinear".
void resample(std::span<const std::uint8_t> rgb, int columns, Box box, int width, int height,
              std::uint8_t* out, bool mirrored = false);

}  // namespace yoke::trainer
