#pragma once

#include <string>
#include <string_view>

namespace yoke::trainer::exported {

/// The members of the zip file that yoke.export writes.
struct Archive {
  std::string program;  ///< This is text for parse_program().
  std::string tensors;  ///< This is a safetensors file.
};

/// Checks the members against their CRCs. Throws std::invalid_argument for a damaged file, and for
/// one that torch.export.save or torch.save wrote.
Archive unpack(std::string_view file);

}  // namespace yoke::trainer::exported
