#include "trainer/text.hpp"

#include <boost/locale/utf.hpp>
#include <fmt/format.h>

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

}  // namespace yoke::trainer
