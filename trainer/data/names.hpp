#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace yoke::trainer {

/// Returns `name` as valid UTF-8. Each invalid byte becomes %XX, so that two names stay different
/// in JSON.
std::string as_text(std::string_view name);

/// Undoes as_text(). Text that it cannot have made from another name is returned as it is.
std::string from_text(const std::string& text);

/// Lists the first names, as in "a, b and 7 more".
std::string some_of(const std::vector<std::string>& names, std::size_t most = 50);

}  // namespace yoke::trainer
