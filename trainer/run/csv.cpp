#include "trainer/run/csv.hpp"

#include <boost/algorithm/string.hpp>

#include <regex>

namespace yoke::trainer {

std::string csv_text(const std::string& name) {
  static const std::regex whole_number("0|[1-9][0-9]{0,10}");
  static const std::regex other_value(
      R"([$(]?[0-9.,][0-9.,:/ %)e+-]*([ap]m?)?|true|false|([0-9]+[ -]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[ -]?[0-9]+|[0-9]+[ -]?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))",
      std::regex::icase);
  const auto bare = boost::trim_copy(name);
  const bool formula = name.find_first_of("\t\r'") == 0 || bare.find_first_of("=+-@") == 0;
  const bool converted =
      bare.size() < 64 && !std::regex_match(name, whole_number) && std::regex_match(bare, other_value);
  return (formula || converted ? "\"'" : "\"") + boost::replace_all_copy(name, "\"", "\"\"") + '"';
}

}  // namespace yoke::trainer
