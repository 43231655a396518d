// The plugin's own copy of the one function that it needs from fmt's library, which would bring in the C++ runtime's.

#define FMT_HEADER_ONLY
#include <fmt/format.h>

[[gnu::used]] static const auto keep = static_cast<std::string (*)(fmt::string_view, fmt::format_args)>(fmt::vformat);
