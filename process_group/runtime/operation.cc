#include "runtime/operation.h"

#include "base/status.h"

namespace funcol::detail {

std::string Operation::describe(size_t most_argument_bytes) const {
  std::string listed = arguments();
  if (listed.size() > most_argument_bytes) {
    listed = text(listed.substr(0, most_argument_bytes), "... digest ", std::hex,
                  Hash().add_all(listed).value());
  }
  if (call_.reproducible) listed += ", reproducible";
  return text(call_.name.text, "(", listed, ") at ", call_.where.file(), ":", call_.where.line(),
              remark());
}

Refusal::Refusal(const Operation& refused, const absl::Status& reason)
    : Operation(refused.call()),
      arguments_(refused.arguments()),
      remark_(text(", which was refused (", reason.message(), ")")) {
  if (call_.timeout && *call_.timeout <= absl::ZeroDuration()) call_.timeout.reset();
}

absl::Status Refusal::begin(Transfer& transfer) {
  constexpr CallName kRefusal("refusal");
  transfer.reset(Pattern::kBarrier);
  transfer.fingerprint = kRefusal.hash;
  return absl::OkStatus();
}

}  // namespace funcol::detail
