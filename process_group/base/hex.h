#pragma once

#include <absl/strings/string_view.h>

#include <charconv>
#include <concepts>

namespace funcol::detail {

// Whether all of `digits` is a hexadecimal number that fits `value`. Ubuntu 22.04's Abseil lacks
// SimpleHexAtoi.
template <std::integral Integer>
bool parse_hex(absl::string_view digits, Integer& value) {
  const char* end = digits.data() + digits.size();
  const std::from_chars_result result = std::from_chars(digits.data(), end, value, 16);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace funcol::detail
