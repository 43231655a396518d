#include <stb/stb_image.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

/// stb serves the two formats that have no small library of their own. It reads zeros past the end of a file, so the
/// end is watched for here.
struct Source {
  std::string_view rest;
  bool overran = false;

  std::size_t advance(int bytes) {
    const auto taken = std::min<std::size_t>(std::max(bytes, 0), rest.size());
    rest.remove_prefix(taken);
    overran |= taken == 0 && bytes > 0;
    return taken;
  }
};

}  // namespace

Image decode_bmp_or_gif(std::string_view file) {
  int width = 0;
  int height = 0;
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  if (stbi_info_from_memory(bytes, static_cast<int>(file.size()), &width, &height, nullptr) == 0) {
    throw std::runtime_error("damaged or unsupported header");
  }
  check_pixel_count(width, std::abs(static_cast<std::int64_t>(height)));
  Source source{file};
  const stbi_io_callbacks callbacks{[](void* from, char* into, int size) {
                                      const char* start = static_cast<Source*>(from)->rest.data();
                                      const auto taken = static_cast<Source*>(from)->advance(size);
                                      std::memcpy(into, start, taken);
                                      return static_cast<int>(taken);
                                    },
                                    [](void* from, int size) { static_cast<Source*>(from)->advance(size); },
                                    [](void* from) { return static_cast<Source*>(from)->rest.empty() ? 1 : 0; }};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> rgba(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, nullptr, 4), stbi_image_free);
  if (!rgba || source.overran) throw std::runtime_error("damaged or cut short");
  return over_white(rgba.get(), width, height);
}

}  // namespace yoke::trainer
