#pragma once

#include <absl/strings/escaping.h>

#include <string>
#include <string_view>

namespace funcol::detail {

// `words` in double quotes, with quotes and unprintable bytes escaped, for a message.
inline std::string quote(std::string_view words) {
  return '"' + absl::CHexEscape(std::string(words)) + '"';
}

}  // namespace funcol::detail
