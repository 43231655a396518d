// This file replaces bmp_gif.cpp in builds without stb, which few distributions package.

#include <stdexcept>

#include "trainer/data/image.hpp"

namespace yoke::trainer {

Image decode_bmp_or_gif(std::string_view /*file*/) {
  throw std::runtime_error(
      "this trainer was built without stb, and reads no BMP or GIF; convert it to PNG");
}

}  // namespace yoke::trainer
