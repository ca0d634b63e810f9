#include "ops/composite.h"

#include <utility>

#include "base/status.h"
#include "ops/tensor_op.h"
#include "runtime/callback_scope.h"

namespace funcol::detail {
namespace {

class BlockMoveOp final : public Copyable<BlockMoveOp> {
 public:
  BlockMoveOp(const Call& call, Inputs inputs, std::shared_ptr<const BlockMove> move)
      : Copyable(call, std::move(inputs),
                 {.pattern = move->pattern, .op = move->op, .root = move->root}),
        move_(std::move(move)) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (transfer.pattern != Pattern::kBarrier) return TensorOp::resume(transfer);
    attach_storage(results()[0], inputs()[0].memory, inputs()[0].data);
    return false;
  }

 private:
  absl::Status infer() override { return add_result(move_->result_shape, move_->conversion.to); }

  void plan(Transfer& transfer) override {
    transfer.fingerprint = call().hash().add(move_->signature).value();
    // The barrier still orders the result after its input, on a stream too.
    if (can_share_input()) return transfer.reset(Pattern::kBarrier);
    collective().begin(transfer, move_->conversion.to);
    transfer.uneven = move_->uneven;
    move_->sent.add_to(transfer.input, inputs()[0], move_->conversion);
    reserve(transfer, 0);
    move_->received.add_to(transfer.output, state_of(results()[0]), {});
  }

  bool can_share_input() const {
    const TensorState& input = inputs()[0];
    return move_->keeps_all && !move_->conversion.changes() && input.contiguous && input.memory &&
           !in_dry_run() && input.memory->kind() != Memory::Kind::kBorrowed;
  }

  std::string arguments() const override { return text(inputs().describe(), ", ", move_->purpose); }

  std::shared_ptr<const BlockMove> move_;
};

}  // namespace

Future<Tensor> move_blocks(const Group& group, const Call& call, Operand input,
                           std::shared_ptr<const BlockMove> move) {
  return start<Tensor>(
      group, std::make_unique<BlockMoveOp>(call, Inputs(std::move(input)), std::move(move)));
}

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

bool is_dry_run(const ProcessGroup& group) { return communicator_of(group).world().dry_run; }

bool in_continuation() { return CallbackScope::active(); }

}  // namespace funcol::detail
