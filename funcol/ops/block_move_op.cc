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

// The boxes of one tensor on one side of a transfer.
class TensorBoxes {
 public:
  // `offset` is that of a result, in the transfer's. `conversion` is null for a result.
  TensorBoxes(const TensorState& tensor, const BoxSide& side, int64_t offset,
              const Conversion* conversion)
      : tensor_(&tensor), pieces_(side.pieces.data()), conversion_(conversion), offset_(offset) {
    const int64_t element = element_size(tensor.dtype);
    if (const auto [dim, step] = side.progression; step != 0) {
      step_ = step * tensor.strides[dim] * element;
    }
    const bool converts = conversion != nullptr && conversion->changes();
    if (!side.whole_rows || !tensor.contiguous || converts) return;
    row_bytes_ = element;
    for (const int64_t length : Dims(tensor.shape).subspan(1)) row_bytes_ *= length;
  }

  void add_piece(size_t piece, bool listed, Side& side) const {
    for (const Box& box : pieces_[piece]) {
      if (row_bytes_ == 0) {
        add_strided(box, listed, side);
        continue;
      }
      // A list of small tensors spends much of its time here.
      const int64_t offset = offset_ + box[0].begin * row_bytes_;
      const int64_t bytes = box[0].length() * row_bytes_;
      if (listed) {
        side.extend_listed_run(tensor_->data, offset, bytes, tensor_->memory.get());
      } else {
        side.add_run(tensor_->data, offset, bytes, tensor_->memory.get(), step_);
      }
    }
  }

 private:
  [[gnu::noinline]] void add_strided(const Box& box, bool listed, Side& side) const {
    View view = box_view(*tensor_, box);
    view.offset += offset_;
    view.step = step_;
    if (conversion_ != nullptr) view.convert(*conversion_);
    listed ? side.extend_listed(std::move(view)) : side.add(std::move(view));
  }

  const TensorState* tensor_;
  const Boxes* pieces_;
  const Conversion* conversion_;
  int64_t offset_;
  int64_t step_ = 0;
  // If each box is one run of memory, the bytes in one index of dim 0.
  int64_t row_bytes_ = 0;
};

// Each rank's piece is its piece of each tensor in turn.
void fill(Side& side, absl::Span<const TensorBoxes> tensors, size_t pieces, bool listed) {
  for (size_t piece = 0; piece < pieces; ++piece) {
    if (listed) side.add_listed({});
    for (const TensorBoxes& tensor : tensors) tensor.add_piece(piece, listed, side);
  }
  // A side with no view would be one that this rank does not use.
  if (pieces > 0 && side.views().empty()) side.add({});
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
      if (move != nullptr) hash.add(index).add(move->signature);
      (move == nullptr || keeps_storage(*move, inputs()[index]) ? kept_ : batch_for(*move))
          .push_back(index);
    }
    transfer.fingerprint = hash.value();
    // The barrier still orders the results after their inputs, on a stream too.
    if (batches_.empty()) return transfer.reset(Pattern::kBarrier);
    plan_batch(transfer, batches_.back());
  }

  // The other tensors of a list may be on meshes that the group's ranks do not share.
  bool compares_wrapper(size_t index) const override { return moves_[index] != nullptr; }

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
    // With `emplace`, g++ 12 wrongly warns of uninitialised memory.
    const auto place = batch - batches_.begin();
    batches_.emplace_back();
    std::rotate(batches_.begin() + place, batches_.end() - 1, batches_.end());
    return batches_[place];
  }

  void plan_batch(Transfer& transfer, const Batch& batch) {
    const BlockMove& first = *moves_[batch.front()];
    collective_of(&first).begin(transfer, first.conversion.to);
    transfer.uneven = first.uneven;
    offsets_.clear();
    for (const uint32_t index : batch) offsets_.push_back(reserve(transfer, index));

    absl::InlinedVector<TensorBoxes, 1> tensors;
    tensors.reserve(batch.size());
    for (const uint32_t index : batch) {
      tensors.emplace_back(inputs()[index], moves_[index]->sent, 0, &moves_[index]->conversion);
    }
    fill(transfer.input, tensors, first.sent.pieces.size(),
         first.uneven && cuts_input(first.pattern));
    if (cuts_output(first.pattern)) {
      const absl::Span<const Tensor> all = results();
      for (size_t item = 0; item < batch.size(); ++item) {
        tensors[item] = {state_of(all[batch[item]]), moves_[batch[item]]->received, offsets_[item],
                         nullptr};
      }
      fill(transfer.output, tensors, first.received.pieces.size(), first.uneven);
    } else {
      transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
    }
    if (!first.uneven) transfer.piece_bytes = transfer.output.piece(0).bytes;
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
      purposes += text(purposes.empty() ? "#" : ", #", index, describe_wrapper(inputs()[index]),
                       " ", moves_[index]->purpose);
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
