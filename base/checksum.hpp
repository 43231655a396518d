#pragma once

#include <string>
#include <string_view>

namespace yoke {

/// Returns the CRC-32 of `bytes`, as eight hexadecimal digits.
std::string checksum(std::string_view bytes);

}  // namespace yoke
