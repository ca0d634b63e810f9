#include "runtime/operation.h"

#include <utility>

#include "base/status.h"
#include "runtime/communicator.h"

namespace funcol::detail {

absl::Status check_fit_for_gpu(const Call& call, Route route) {
  const char* lacking = call.tag != 0            ? "tags"
                        : route.from_any_rank()  ? "receives from any rank"
                        : call.timeout_from_wait ? "timeout_from_wait"
                                                 : nullptr;
  return lacking == nullptr ? absl::OkStatus() : refuse(call, invalid("a GPU has no ", lacking));
}

std::string Operation::brief_arguments(size_t most_bytes) const {
  std::string listed = arguments();
  if (listed.size() > most_bytes) {
    listed =
        text(listed.substr(0, most_bytes), "... digest ", std::hex, Hash().add_all(listed).value());
  }
  if (call_.tag != 0) listed += text(", tag ", call_.tag);
  if (call_.reproducible) listed += ", reproducible";
  if (call_.native) listed += ", native";
  // Without the factor, which would look like a difference between the ranks.
  if (call_.premultiplied) listed += ", premultiplied";
  return listed;
}

std::string Operation::describe(size_t most_argument_bytes) const {
  const absl::Status reason = reason_refused();
  return text(call_.name.text, "(", brief_arguments(most_argument_bytes), ") at ",
              call_.where.file(), ":", call_.where.line(),
              reason.ok() ? "" : text(", which was refused (", reason.message(), ")"));
}

DryRunResult Operation::dry_run(const Communicator& group) {
  Transfer transfer;
  if (!begin(transfer).ok()) return {};
  return {transfer.fingerprint, transfer.bytes_sent(group.rank(), group.size())};
}

absl::Status ControlOp::begin(Transfer& transfer) {
  transfer.reset(records_ ? Pattern::kAllGather : Pattern::kBarrier);
  transfer.fingerprint = fingerprint_;
  transfer.device = device_;
  if (records_) {
    transfer.input.add(View::contiguous(records_->base + rank_ * records_->step, records_->bytes));
    transfer.output.add(*records_);
  }
  return absl::OkStatus();
}

Refusal::Refusal(const Operation& refused, absl::Status reason)
    : Refusal(refused.call(), CallName("refusal").hash, refused.arguments(), std::move(reason)) {}

Refusal::Refusal(const Call& call, uint64_t fingerprint, std::string arguments, absl::Status reason)
    : ControlOp(call, fingerprint, std::move(arguments), Role::kRefusal),
      reason_(std::move(reason)) {
  // The timeout may be what was refused.
  if (call_.timeout && *call_.timeout <= absl::ZeroDuration()) call_.timeout.reset();
}

}  // namespace funcol::detail
