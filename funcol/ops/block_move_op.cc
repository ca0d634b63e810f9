// Runs BlockMoves.
#include <algorithm>
#include <utility>

#include "base/status.h"
#include "ops/composite.h"
#include "ops/tensor_op.h"

namespace funcol::detail {
namespace {

bool can_share_transfer(const BlockMove& left, const BlockMove& right) {
  return left.pattern == right.pattern && left.root == right.root && left.uneven == right.uneven &&
         left.op == right.op && left.conversion.to == right.conversion.to;
}

class BlockMoveOp final : public Copyable<BlockMoveOp> {
 public:
  // The Collective only tells who reads an input. No list has a move with a root.
  BlockMoveOp(const Call& call, Inputs inputs, BlockMoves moves)
      : Copyable(
            call, std::move(inputs),
            moves.size() == 1 ? collective_of(moves[0].get()) : Collective{Pattern::kAllToAll}),
        moves_(std::move(moves)) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (!batches_.empty()) {
      deliver_batch(transfer, batches_.back());
      batches_.pop_back();
    }
    if (!batches_.empty()) {
      plan_batch(transfer, batches_.back());
      return true;
    }
    for (const uint32_t index : kept_) {
      attach_storage(results()[index], inputs()[index].memory, inputs()[index].data);
    }
    return false;
  }

 private:
  // Indices of tensors.
  using Batch = absl::InlinedVector<uint32_t, 2>;

  static Collective collective_of(const BlockMove* move) {
    if (move == nullptr) return {Pattern::kAllToAll};
    return {.pattern = move->pattern, .op = move->op, .root = move->root};
  }

  absl::Status infer() override {
    begin_results();
    for (size_t index = 0; index < moves_.size(); ++index) {
      const TensorState& input = inputs()[index];
      if (const BlockMove* move = moves_[index].get()) {
        FUNCOL_RETURN_IF_ERROR(add_result(move->result_shape, move->conversion.to, &input));
        continue;
      }
      Tensor same = dense_like(input);
      if (!input.contiguous) set_strides(same, input.strides);
      add_result(std::move(same), &input);
    }
    return absl::OkStatus();
  }

  void plan(Transfer& transfer) override {
    Hash hash = call().hash();
    batches_.clear();
    kept_.clear();
    for (uint32_t index = 0; index < moves_.size(); ++index) {
      const BlockMove* move = moves_[index].get();
      if (move != nullptr) hash.add(move->signature);
      (move == nullptr || keeps_storage(*move, inputs()[index]) ? kept_ : batch_for(*move))
          .push_back(index);
    }
    transfer.fingerprint = hash.value();
    // The barrier still orders the results after their inputs, on a stream too.
    if (batches_.empty()) return transfer.reset(Pattern::kBarrier);
    plan_batch(transfer, batches_.back());
  }

  bool keeps_storage(const BlockMove& move, const TensorState& input) const {
    return can_share_input(move, input) && input.memory && !in_dry_run() &&
           input.memory->kind() != Memory::Kind::kBorrowed;
  }

  // The large moves' batches stay behind the others, so that the search is short.
  Batch& batch_for(const BlockMove& move) {
    if (move.large) return batches_.emplace_back();
    auto batch = batches_.begin();
    for (; batch != batches_.end() && !moves_[batch->front()]->large; ++batch) {
      if (can_share_transfer(*moves_[batch->front()], move)) return *batch;
    }
    return *batches_.emplace(batch);
  }

  void plan_batch(Transfer& transfer, const Batch& batch) {
    const BlockMove& first = *moves_[batch.front()];
    collective_of(&first).begin(transfer, first.conversion.to);
    transfer.uneven = first.uneven;
    offsets_.clear();
    for (const uint32_t index : batch) offsets_.push_back(reserve(transfer, index));

    fill(transfer.input, batch, &BlockMove::sent, first.uneven && cuts_input(first.pattern),
         [&](size_t item, const Box& box) {
           View view = stepping_view(inputs()[batch[item]], box, moves_[batch[item]]->sent);
           view.convert(moves_[batch[item]]->conversion);
           return view;
         });
    if (cuts_output(first.pattern)) {
      const absl::Span<const Tensor> all = results();
      fill(transfer.output, batch, &BlockMove::received, first.uneven,
           [&](size_t item, const Box& box) {
             View view =
                 stepping_view(state_of(all[batch[item]]), box, moves_[batch[item]]->received);
             view.offset += offsets_[item];
             return view;
           });
    } else {
      transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
    }
    if (!first.uneven) transfer.piece_bytes = transfer.output.piece(0).bytes;
  }

  // Each rank's piece is its piece of each tensor in turn. `view(item, box)` views a box of the
  // batch's tensor number `item`.
  template <class MakeView>
  void fill(Side& side, const Batch& batch, BoxSide BlockMove::* which, bool listed,
            MakeView view) const {
    const size_t pieces = ((*moves_[batch.front()]).*which).pieces.size();
    for (size_t piece = 0; piece < pieces; ++piece) {
      if (listed) side.add_listed({});
      for (size_t item = 0; item < batch.size(); ++item) {
        for (const Box& box : ((*moves_[batch[item]]).*which).pieces[piece]) {
          listed ? side.extend_listed(view(item, box)) : side.add(view(item, box));
        }
      }
    }
    // A side with no view would be one that this rank does not use.
    if (pieces > 0 && side.views().empty()) side.add({});
  }

  static View stepping_view(const TensorState& tensor, const Box& box, const BoxSide& side) {
    View view = box_view(tensor, box);
    if (const auto [dim, step] = side.progression; step != 0) {
      view.step = step * tensor.strides[dim] * element_size(tensor.dtype);
    }
    return view;
  }

  void deliver_batch(Transfer& transfer, const Batch& batch) {
    if (!transfer.result) return;
    const absl::Span<Tensor> all = results();
    transfer.result->add_references(std::ssize(batch));
    for (size_t item = 0; item < batch.size(); ++item) {
      attach_storage(all[batch[item]], Ref<Memory>::adopt(transfer.result.get()),
                     transfer.result_data + offsets_[item]);
    }
    transfer.result = {};
  }

  std::string arguments() const override {
    if (moves_.size() == 1 && moves_[0]) return text(inputs().describe(), ", ", moves_[0]->purpose);
    std::string purposes;
    for (size_t index = 0; index < moves_.size(); ++index) {
      if (moves_[index] == nullptr) continue;
      purposes += text(purposes.empty() ? "#" : ", #", index, " ", moves_[index]->purpose);
    }
    return purposes;
  }

  BlockMoves moves_;
  // The transfers that are still to finish. The last is under way.
  absl::InlinedVector<Batch, 1> batches_;
  // Where each tensor of that transfer lies in its result.
  absl::InlinedVector<int64_t, 2> offsets_;
  // The tensors whose results share their storage.
  Batch kept_;
};

}  // namespace

Future<Tensor> move_blocks(const Group& group, const Call& call, Operand input,
                           std::shared_ptr<const BlockMove> move) {
  return start<Tensor>(group, std::make_unique<BlockMoveOp>(call, Inputs(std::move(input)),
                                                            BlockMoves{std::move(move)}));
}

Future<std::vector<Tensor>> move_blocks(const Group& group, const Call& call, OperandList inputs,
                                        BlockMoves moves) {
  return start<std::vector<Tensor>>(
      group, std::make_unique<BlockMoveOp>(call, Inputs(std::move(inputs)), std::move(moves)));
}

}  // namespace funcol::detail
