#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace yoke::trainer {

/// Rows of red, green and blue bytes.
struct Image {
  int width = 0, height = 0;
  std::vector<std::uint8_t> rgb;
};

inline constexpr std::int64_t most_pixels = 120'000'000;

/// Whether a file that begins so is JPEG, PNG, BMP, GIF or WebP. 18 bytes are enough.
bool is_image(std::string_view start);

/// Upright, with any transparency over white. A JPEG may come at a reduced scale, with no side below `least_side`.
/// Throws std::runtime_error for damage, and for more than most_pixels before anything is decoded.
Image decode_image(std::string_view file, int least_side);

// The parts of decode_image.
Image decode_jpeg(std::string_view file, int least_side);
Image decode_bmp_or_gif(std::string_view file);
Image over_white(const std::uint8_t* rgba, int width, int height);
void check_pixel_count(std::int64_t width, std::int64_t height);

/// A part of an image, in pixels.
struct Box {
  double left = 0, top = 0, width = 0, height = 0;
};

/// Scales a box of an image that is `columns` wide to `width` by `height`, with a triangle filter that widens when it
/// shrinks, as Pillow's "bilinear" does.
void resample(std::span<const std::uint8_t> rgb, int columns, Box box, int width, int height, std::uint8_t* out,
              bool mirrored = false);

}  // namespace yoke::trainer
