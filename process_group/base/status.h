#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#define FUNCOL_RETURN_IF_ERROR(expression)                                           \
  do {                                                                               \
    if (absl::Status status_or_ok = (expression); !status_or_ok.ok()) [[unlikely]] { \
      return status_or_ok;                                                           \
    }                                                                                \
  } while (false)

#define FUNCOL_JOIN_EXPANDED(left, right) left##right
#define FUNCOL_JOIN(left, right) FUNCOL_JOIN_EXPANDED(left, right)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define FUNCOL_ASSIGN_OR_RETURN(target, expression)             \
  auto FUNCOL_JOIN(outcome_, __LINE__) = (expression);          \
  if (!FUNCOL_JOIN(outcome_, __LINE__).ok()) [[unlikely]] {     \
    return std::move(FUNCOL_JOIN(outcome_, __LINE__)).status(); \
  }                                                             \
  target = *std::move(FUNCOL_JOIN(outcome_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace funcol::detail {

template <class Part>
void print_part(std::ostream& out, const Part& part) {
  out << part;
}
// Prints only the code and message. A newer Abseil's operator<< adds lines of source locations.
void print_part(std::ostream& out, const absl::Status& status);

// Concatenates anything that has operator<<. Unlike absl::StrCat, accepts std::string_view under
// every Abseil build.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (print_part(out, parts), ...);
  return std::move(out).str();
}

// `words` in double quotes, with quotes and unprintable bytes escaped.
std::string quote(std::string_view words);
// Like quote, but leaves bytes beyond ASCII alone, so that a name in any script stays readable.
std::string quote_name(const std::string& name);

template <class... Parts>
[[gnu::cold, gnu::noinline]] absl::Status invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(text(parts...));
}

// Returns `status` with "<context>: " before its message, and with the same payloads.
absl::Status with_context(const absl::Status& status, const std::string& context);

// Names `rank` in the error of a step of its own start-up.
inline absl::Status cannot_start(int rank, const absl::Status& cause) {
  return with_context(cause, text("rank ", rank, " could not start"));
}

// "<action>: <the system's words for error_number>". Running out of memory or descriptors is
// kResourceExhausted, and the rest kUnavailable.
absl::Status system_error(const std::string& action, int error_number);

}  // namespace funcol::detail
