#include "common/printable.h"

#include <absl/strings/str_format.h>

#include <array>
#include <bit>
#include <cstdint>

namespace funcol::tools {
namespace {

// The length of the character that `text` starts with, or 0 if it must be escaped.
size_t plain_length(std::string_view text) {
  // The least code point for each length. A lower one is a control character or an overlong form.
  constexpr std::array<uint32_t, 5> kLeast = {0, 0, 0xa0, 0x800, 0x10000};
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (length == 1 || length >= kLeast.size() || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char next : text.substr(1, length - 1)) {
    if (std::countl_one(static_cast<uint8_t>(next)) != 1) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const bool forbidden = (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe || code == 0xffff;
  return code >= kLeast[length] && code <= 0x10ffff && !forbidden ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = plain_length(text);
    if (length == 0) absl::StrAppendFormat(&result, "\\x%02x", static_cast<uint8_t>(text[0]));
    result.append(text.substr(0, length));
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

}  // namespace funcol::tools
