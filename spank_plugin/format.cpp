// This file gives the plugin its own copy of fmt::vformat, the only function that it needs from
// fmt. Linking fmt's shared library would also load the shared C++ runtime.

#define FMT_HEADER_ONLY
#include <fmt/format.h>

[[gnu::used]] static const auto keep =
    static_cast<std::string (*)(fmt::string_view, fmt::format_args)>(fmt::vformat);
