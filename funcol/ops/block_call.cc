#include "ops/block_call.h"

#include <string>
#include <utility>

#include "base/status.h"
#include "ops/tensor_call.h"

namespace funcol::detail {
namespace {

class BlockCall final : public CopyableCall<BlockCall> {
 public:
  BlockCall(const Call& call, Inputs inputs, std::shared_ptr<const BlockMove> move)
      : CopyableCall(call, std::move(inputs)), move_(std::move(move)) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (transfer.pattern == Pattern::kBarrier) {
      attach_storage(results()[0], inputs()[0].memory, inputs()[0].data);
    } else {
      deliver(transfer);
    }
    return false;
  }

 private:
  absl::Status infer() override { return add_result(move_->result_shape, move_->conversion.to); }

  void plan(Transfer& transfer) override {
    transfer.fingerprint = call().hash().add(move_->signature).value();
    // The call still orders the result after its input, on a stream too.
    if (can_share_input()) return transfer.reset(Pattern::kBarrier);
    transfer.reset(move_->pattern);
    transfer.dtype = move_->conversion.to;
    transfer.op = move_->op;
    transfer.root = move_->root;
    transfer.uneven = move_->uneven;
    move_->sent.add_to(transfer.input, inputs()[0], move_->conversion);
    reserve(transfer, 0);
    move_->received.add_to(transfer.output, state_of(results()[0]), {});
  }

  bool can_share_input() const {
    const TensorState& input = inputs()[0];
    return move_->keeps_all && !move_->conversion.changes() && input.contiguous && input.memory &&
           peers_are_real() && input.memory->kind() != Memory::Kind::kBorrowed;
  }

  bool reads_inputs() const override { return !move_->sent.boxes.empty(); }
  std::string arguments() const override { return text(inputs().describe(), ", ", move_->purpose); }

  std::shared_ptr<const BlockMove> move_;
};

}  // namespace

Future<Tensor> move_blocks(Inputs input, std::shared_ptr<const BlockMove> move, const Group& group,
                           const Call& call) {
  return start<Tensor>(group, std::make_unique<BlockCall>(call, std::move(input), std::move(move)));
}

}  // namespace funcol::detail
