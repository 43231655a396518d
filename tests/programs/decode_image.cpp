// Decodes each file as the trainer does, at its full size, and writes the pixels to FILE.ppm. For a
// bad file, it prints the reason.

#include <fstream>
#include <iostream>

#include "base/text.hpp"
#include "trainer/data/image.hpp"

int main(int argc, char** argv) {
  for (const std::string path : std::span(argv + 1, argc - 1)) {
    try {
      const auto image = yoke::trainer::decode_image(yoke::read_file(path).value(), 1 << 16);
      std::ofstream out(path + ".ppm", std::ios::binary);
      out << "P6 " << image.width << ' ' << image.height << " 255\n";
      out.write(reinterpret_cast<const char*>(image.rgb.data()), std::ssize(image.rgb));
    } catch (const std::exception& error) {
      std::cout << path << ": " << error.what() << '\n';
    }
  }
}
