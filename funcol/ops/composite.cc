#include "ops/composite.h"

#include <utility>

#include "base/status.h"
#include "ops/tensor_op.h"
#include "runtime/callback_scope.h"

namespace funcol::detail {

Work compare_arguments(const ProcessGroup& group, const Call& call, std::string arguments) {
  const uint64_t fingerprint = call.hash().add_all(arguments).value();
  return submit(group, {std::make_unique<ControlOp>(call, fingerprint, std::move(arguments))});
}

absl::Status all_gather_records(const ProcessGroup& group, const Call& call, std::string arguments,
                                void* records, size_t record_bytes, const absl::Status& verdict) {
  auto op = std::make_unique<ControlOp>(call, call.hash().value(), std::move(arguments));
  op->all_gather(records, record_bytes, group.rank());
  return submit(group, {std::move(op), verdict}).wait();
}

void submit_refusal(const ProcessGroup& group, const Call& call, uint64_t fingerprint,
                    std::string arguments, const absl::Status& reason) {
  submit_refusal(group, std::make_unique<Refusal>(call, fingerprint, std::move(arguments), reason));
}

absl::StatusOr<Tensor> await_meta(const Operand& operand, const ProcessGroup& group) {
  Inputs input{Operand(operand)};
  if (!input.shapes_known()) {
    const auto& keep_alive = GroupAccess::handle(group);
    input.wake_when_settled(*keep_alive);
    absl::Status outcome;
    input.for_each_pending([&](Completion& source) {
      outcome = wait_to_pass_on(WorkAccess::make(Ref<Completion>::share(&source), keep_alive));
    });
    FUNCOL_RETURN_IF_ERROR(outcome);
    FUNCOL_RETURN_IF_ERROR(input.failure());
  }
  return meta_like(input[0]);
}

bool borrows_host_memory(const Operand& operand) {
  const Inputs input{Operand(operand)};
  bool borrows = false;
  input.for_each_memory(
      [&](Memory& memory) { borrows |= memory.kind() == Memory::Kind::kBorrowed; });
  return borrows && input.device() == Device::cpu();
}

std::pair<uint64_t, uint64_t> place_in_order(const ProcessGroup& group) {
  const Communicator& communicator = communicator_of(group);
  return {communicator.key(), communicator.collectives_called()};
}

bool is_dry_run(const ProcessGroup& group) { return communicator_of(group).world().dry_run; }

bool in_one_world(const ProcessGroup& left, const ProcessGroup& right) {
  return &communicator_of(left).engine() == &communicator_of(right).engine();
}

bool in_continuation() { return CallbackScope::active(); }

}  // namespace funcol::detail
