#pragma once

// What the commands of `yoke` have in common.

#include <boost/program_options.hpp>

#include <optional>

#include "topology/process.hpp"

namespace yoke::tools {

namespace po = boost::program_options;

/// Adds --help to `options`, and fills in their values. Returns nothing once it has printed the help. Words that are no
/// options go to `rest`, if there is one. Throws std::invalid_argument.
std::optional<po::variables_map> parse_options(const std::string& command, po::options_description& options,
                                               const Words& arguments, Words* rest = nullptr);

/// In columns, with a dash for an empty cell.
void print_table(const std::vector<Words>& rows);

}  // namespace yoke::tools
