#include "runtime/operation.h"

#include "base/status.h"

namespace funcol::detail {

std::string Operation::describe() const {
  // The place must survive when a long description is cut to fit a message.
  constexpr size_t kMostArguments = 400;
  std::string listed = arguments();
  if (listed.size() > kMostArguments) listed.replace(kMostArguments, std::string::npos, "...");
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
