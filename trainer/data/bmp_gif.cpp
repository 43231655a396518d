#include <stb/stb_image.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

/// stb decodes BMP and GIF, which have no small library of their own. It reads zeros past the end
/// of a file, so this source records whether that has happened.
struct StbSource {
  std::string_view rest;
  bool overran = false;

  std::size_t advance(int bytes) {
    const auto taken = std::min<std::size_t>(std::max(bytes, 0), rest.size());
    rest.remove_prefix(taken);
    overran |= taken == 0 && bytes > 0;
    return taken;
  }
};

/// Only a BMP with bit masks has alpha. stb also takes the padding of plain 32-bit pixels for it.
bool is_bmp_without_masks(std::string_view file) {
  constexpr std::size_t compression_offset = 30;
  return file.starts_with("BM") && file.size() > compression_offset &&
         file[compression_offset] == 0;
}

}  // namespace

Image decode_bmp_or_gif(std::string_view file) {
  int width = 0;
  int height = 0;
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  if (stbi_info_from_memory(bytes, static_cast<int>(file.size()), &width, &height, nullptr) == 0) {
    throw std::runtime_error("damaged or unsupported header");
  }
  check_pixel_count(width, std::abs(static_cast<std::int64_t>(height)));
  StbSource source{file};
  const stbi_io_callbacks callbacks{
      [](void* from, char* into, int size) {
        const char* start = static_cast<StbSource*>(from)->rest.data();
        const auto taken = static_cast<StbSource*>(from)->advance(size);
        std::memcpy(into, start, taken);
        return static_cast<int>(taken);
      },
      [](void* from, int size) { static_cast<StbSource*>(from)->advance(size); },
      [](void* from) { return static_cast<StbSource*>(from)->rest.empty() ? 1 : 0; }};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> rgba(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, nullptr, 4), stbi_image_free);
  if (!rgba || source.overran) throw std::runtime_error("damaged or cut short");
  if (is_bmp_without_masks(file)) {
    for (std::int64_t i = 0; i < std::int64_t{width} * height; ++i) rgba.get()[4 * i + 3] = 255;
  }
  return over_white(rgba.get(), width, height);
}

}  // namespace yoke::trainer
