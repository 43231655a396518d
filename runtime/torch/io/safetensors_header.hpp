#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::files {

struct TensorEntry {
  std::string name;
  std::string type;  ///< This is the format's name for the type, such as "F32".
  std::vector<std::int64_t> shape;
  std::string_view bytes;
};

struct Contents {
  std::vector<TensorEntry> tensors;
  std::map<std::string, std::string> metadata;
};

/// Parses a safetensors file, and checks every size against the file before using it. The entries
/// point into `file`. Throws std::invalid_argument if the file is not valid.
Contents parse_safetensors(std::string_view file);

std::string format_safetensors(Contents contents);

}  // namespace yoke::files
