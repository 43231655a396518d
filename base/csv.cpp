#include "base/csv.hpp"

#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/endian/conversion.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <boost/spirit/home/x3.hpp>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace yoke {
namespace {

std::string from_utf16(std::string_view bytes) {
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  if (units.front() != u'\uFEFF') {
    for (auto& unit : units) unit = boost::endian::endian_reverse(std::uint16_t{unit});
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

}  // namespace

std::string decode_text(std::string bytes, const std::string& file) {
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("\xD0\xCF\x11\xE0")) {
    throw std::invalid_argument(file + " is a workbook or an archive; save the table as CSV");
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) bytes = from_utf16(bytes);
  // Files that were joined have several byte-order marks, and DOS ends a file with Ctrl-Z.
  for (const char* mark : {"\xEF\xBB\xBF", "\x1A"}) boost::erase_all(bytes, mark);
  for (const char* ending : {"\r\r\n", "\r\n", "\r"}) boost::replace_all(bytes, ending, "\n");
  return bytes;
}

std::vector<CsvRow> parse_csv(std::string_view text, char separator) {
  namespace x3 = boost::spirit::x3;
  const auto byte = x3::standard::char_;
  const auto cell_end = x3::lit(separator) | '\n' | x3::eoi;
  const auto spaces = *((x3::lit(' ') | '\t') - cell_end);
  const auto inner = ('"' >> byte('"')) | (byte - '"');
  const auto plain = *(byte - cell_end);
  // Each form of cell is a rule, so that one which fails leaves no characters behind.
  const auto form = [](const auto& grammar) {
    return x3::rule<struct Form, std::string>() = grammar;
  };
  const auto quoted = form(spaces >> '"' >> *inner >> '"' >> spaces >> &cell_end);
  const auto partly_quoted = form(spaces >> '"' >> *(inner - '\n') >> '"' >> plain);

  std::vector<CsvRow> rows;
  int line = 1;
  for (auto at = text.begin(); at != text.end();) {
    const auto start = at;
    CsvRow row{line, {}};
    const auto keep = [&](auto& match) { row.cells.push_back(std::move(x3::_attr(match))); };
    const auto cell = quoted[keep] | partly_quoted[keep] | form(plain)[keep];
    x3::parse(at, text.end(), (cell % separator) >> -x3::lit('\n'));
    line += static_cast<int>(std::count(start, at, '\n'));
    if (*start != '\n') rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace yoke
