#include "runtime/collective.h"

#include "diagnostics/failure_cause.h"

namespace funcol::detail {

std::string Collective::describe() const {
  const bool names_dim = cuts_input(pattern) != cuts_output(pattern);
  return describe_op() + (names_dim ? text(", dim ", dim) : "") + describe_root();
}

absl::Status pair_disagrees(int sender, const std::string& sent, int receiver,
                            const std::string& expected) {
  return with_cause(
      absl::FailedPreconditionError(
          text("rank ", sender, " sends ", sent, ", but rank ", receiver, " expects ", expected)),
      {.kind = FailureCause::Kind::kDisagreement, .ranks = {sender, receiver}});
}

}  // namespace funcol::detail
