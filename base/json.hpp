#pragma once

// JSON for what is stored, and must be read by every later release.

#include <nlohmann/json.hpp>

#include <string>

/// Defines to_json() and from_json() for the listed members of a struct.
///
/// A member whose key is missing keeps its default value, and an unknown key is ignored. So a new
/// member needs no new format, provided that its default is what earlier releases did.
#define YOKE_STORED_MEMBERS(Type, ...)                                          \
  inline void to_json(nlohmann::json& object, const Type& value) {              \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(YOKE_WRITE_MEMBER, __VA_ARGS__))   \
  }                                                                             \
  inline void from_json(const nlohmann::json& object, Type& value) { /*NOLINT*/ \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(YOKE_READ_MEMBER, __VA_ARGS__))    \
  }
#define YOKE_WRITE_MEMBER(member) object[#member] = value.member;
#define YOKE_READ_MEMBER(member) value.member = object.value(#member, value.member);

namespace yoke {

/// Returns the value on one line. Bytes that are not UTF-8 become U+FFFD.
template <class Json>
std::string dumped(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace yoke
