#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::files {

struct TensorEntry {
  std::string name;
  std::string type;  ///< as in "F32"
  std::vector<std::int64_t> shape;
  std::string_view bytes;
};

struct Contents {
  std::vector<TensorEntry> tensors;
  std::map<std::string, std::string> metadata;
};

/// Checks every size against the file before it is used. The entries point into `file`.
/// Throws std::invalid_argument.
Contents parse_safetensors(std::string_view file);

std::string format_safetensors(Contents contents);

}  // namespace yoke::files
