#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <vector>

namespace yoke {

/// Returns up to 256 bytes that nobody can predict, as hexadecimal digits.
inline std::string random_hex(std::size_t bytes) {
  std::vector<unsigned char> drawn(bytes);
  if (getentropy(drawn.data(), bytes) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot get random bytes");
  }
  std::string text;
  for (const unsigned byte : drawn) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace yoke
