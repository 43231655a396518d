#pragma once

#include <string>
#include <string_view>

namespace yoke::trainer {

/// Bytes that are not UTF-8 become %XX, so that two names stay different in JSON.
std::string as_text(std::string_view name);

}  // namespace yoke::trainer
