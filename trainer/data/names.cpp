#include "trainer/data/names.hpp"

#include <boost/locale/utf.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <utility>

namespace yoke::trainer {

std::string as_text(std::string_view name) {
  namespace utf = boost::locale::utf;
  std::string text;
  for (const char *at = name.data(), *end = at + name.size(); at != end;) {
    const char* next = at;
    if (utf::is_valid_codepoint(utf::utf_traits<char>::decode(next, end))) {
      text.append(std::exchange(at, next), next);
    } else {
      text += fmt::format("%{:02X}", static_cast<unsigned char>(*at++));
    }
  }
  return text;
}

std::string from_text(const std::string& text) {
  std::string name;
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    unsigned char byte = 0;
    const bool escaped = *at == '%' && end - at >= 3 &&
                         std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3 && byte >= 0x80;
    name += escaped ? static_cast<char>(byte) : *at;
    at += escaped ? 3 : 1;
  }
  return as_text(name) == text ? name : text;
}

std::string some_of(const std::vector<std::string>& names, std::size_t most) {
  if (names.size() <= most) return fmt::to_string(fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.data(), names.data() + most, ", "),
                     names.size() - most);
}

}  // namespace yoke::trainer
