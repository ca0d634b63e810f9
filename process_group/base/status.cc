#include "base/status.h"

#include <absl/strings/escaping.h>

#include <cerrno>
#include <system_error>

namespace funcol::detail {

void print_part(std::ostream& out, const absl::Status& status) {
  out << absl::StatusCodeToString(status.code());
  if (!status.ok()) out << ": " << status.message();
}

std::string quote(std::string_view words) {
  return '"' + absl::CHexEscape(std::string(words)) + '"';
}

std::string quote_name(const std::string& name) {
  return '"' + absl::Utf8SafeCHexEscape(name) + '"';
}

absl::Status with_context(const absl::Status& status, const std::string& context) {
  if (status.ok()) return status;
  absl::Status extended(status.code(), text(context, ": ", status.message()));
  status.ForEachPayload(
      [&](absl::string_view url, const absl::Cord& payload) { extended.SetPayload(url, payload); });
  return extended;
}

absl::Status system_error(const std::string& action, int error_number) {
  const bool exhausted = error_number == ENOMEM || error_number == EMFILE ||
                         error_number == ENFILE || error_number == ENOSPC ||
                         error_number == ENOBUFS || error_number == EFBIG || error_number == EDQUOT;
  return {exhausted ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kUnavailable,
          text(action, ": ", std::generic_category().message(error_number))};
}

}  // namespace funcol::detail
