#pragma once

#include <cstdint>
#include <string>

namespace yoke::tools {

enum class Quantity : std::uint8_t { gpus, hours, throughput };

/// Says how well the name of a column fits a quantity.
enum class NameFit : std::uint8_t {
  none,
  lookalike,  ///< It mentions the quantity but is something else, as "Price per hour" is.
  likely,     ///< An example is "Wall time (h)".
  exact,      ///< It is "gpus" or "hours".
};

NameFit name_fit(const std::string& name, Quantity quantity);

/// Returns whether the name is that of a number of nodes.
bool names_nodes(const std::string& name);

/// Returns whether the name is like "GPUs per node".
bool names_a_share_of_a_node(const std::string& name);

/// Returns whether the text has a word such as "total".
bool names_a_total(const std::string& text);

}  // namespace yoke::tools
