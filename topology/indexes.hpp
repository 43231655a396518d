#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace yoke::topology {

/// Holds a set of CPU, NUMA or GPU numbers, in ascending order.
using Indexes = std::vector<int>;

inline constexpr int max_index = 65535;

/// Reads a list such as "0-3,8". Throws std::invalid_argument for anything else, and for numbers
/// past max_index.
Indexes parse_indexes(std::string_view list);

/// Reads a hexadecimal mask such as "0x10F".
Indexes parse_mask(std::string_view mask);

std::string format_indexes(const Indexes& indexes);
Indexes united(const Indexes& a, const Indexes& b);
Indexes common(const Indexes& a, const Indexes& b);

}  // namespace yoke::topology
