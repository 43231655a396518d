#include "tools/command_line.hpp"

#include <fmt/format.h>

#include <iostream>

#include "base/text.hpp"

namespace yoke::tools {

std::optional<po::variables_map> parse_options(const std::string& command,
                                               po::options_description& options,
                                               const Words& arguments, Words* rest) {
  options.add_options()("help,h", "print this help");
  po::variables_map given;
  try {
    auto parser = po::command_line_parser(arguments).options(options);
    const po::positional_options_description none;
    if (rest == nullptr) parser.positional(none);
    const auto parsed = parser.run();
    if (rest != nullptr) *rest = po::collect_unrecognized(parsed.options, po::include_positional);
    po::store(parsed, given);
    po::notify(given);
  } catch (const po::error& error) {
    throw std::invalid_argument(fmt::format("{}; see yoke {} --help", error.what(), command));
  }
  if (given.count("help") == 0) return given;
  std::cout << options;
  return std::nullopt;
}

void print_table(const std::vector<Words>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += fmt::format("{:{}}  ", row[i].empty() ? "-" : row[i], widths[i]);
    }
    std::cout << trim(line) << '\n';
  }
}

}  // namespace yoke::tools
