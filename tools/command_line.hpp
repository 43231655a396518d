#pragma once

// The commands of `yoke` share these helpers.

#include <boost/program_options.hpp>

#include <optional>

#include "base/process.hpp"

namespace yoke::tools {

namespace po = boost::program_options;

/// Adds --help to `options`, and parses the arguments into them. Returns nothing if it has printed
/// the help. Positional arguments go to `rest`, and are an error if that is null. Throws
/// std::invalid_argument for bad usage.
std::optional<po::variables_map> parse_options(const std::string& command,
                                               po::options_description& options,
                                               const Words& arguments, Words* rest = nullptr);

/// Prints the rows in aligned columns, with a dash for an empty cell.
void print_table(const std::vector<Words>& rows);

}  // namespace yoke::tools
