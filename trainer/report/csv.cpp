#include "trainer/report/csv.hpp"

#include <boost/algorithm/string.hpp>

#include <regex>

namespace yoke::trainer {

std::string csv_text(const std::string& name) {
  static const std::regex whole_number("0|[1-9][0-9]{0,10}");
  // A spreadsheet converts numbers, times, truth values and dates.
  static const std::string month = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)";
  static const std::string number_or_time = "[$(]?[0-9.,][0-9.,:/ %)e+-]*([ap]m?)?";
  static const std::string date = "([0-9]+[ -]?)?" + month + "[a-z]{0,6}[ -]?[0-9]+";
  static const std::string day_and_month = "[0-9]+[ -]?" + month;
  static const std::regex other_value(number_or_time + "|true|false|" + date + "|" + day_and_month,
                                      std::regex::icase);
  const auto bare = boost::trim_copy(name);
  const bool formula = name.find_first_of("\t\r'") == 0 || bare.find_first_of("=+-@") == 0;
  const bool converted = bare.size() < 64 && !std::regex_match(name, whole_number) &&
                         std::regex_match(bare, other_value);
  const char* opening = formula || converted ? "\"'" : "\"";
  return opening + boost::replace_all_copy(name, "\"", "\"\"") + '"';
}

}  // namespace yoke::trainer
