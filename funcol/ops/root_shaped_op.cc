// Broadcasts and scatters whose shape and dtype only the root knows.
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "ops/start.h"
#include "runtime/message_shape.h"

namespace funcol::detail {
namespace {

static_assert(MessageShape::kMostDims == kMaxDims);

// The first transfer tells each rank the shape and dtype of its result, and the second moves the
// data. Off the root, the inputs give only the device and the wrapper.
class RootShapedOp final : public Copyable<RootShapedOp> {
 public:
  enum class Form : uint8_t { kTensor, kList };

  // Matches neither the even form of the call, nor its uneven `variant`.
  RootShapedOp(const Call& call, Inputs inputs, const Collective& collective, Form form, Dims sizes)
      : Copyable(call.variant().variant(), std::move(inputs), collective),
        form_(form),
        sizes_(sizes.begin(), sizes.end()) {}

  bool awaits_shape() const override { return rank() != collective().root; }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (std::exchange(told_, true)) return TensorOp::resume(transfer);
    const std::optional<MessageShape> shape = received_.unpack();
    if (!shape) return absl::DataLossError("the root sent no shape");
    if (awaits_shape()) {
      FUNCOL_RETURN_IF_ERROR(check_expected_size(*shape));
      FUNCOL_RETURN_IF_ERROR(add_result(shape->lengths, shape->dtype));
    }
    plan_data(transfer, shape->dtype);
    return true;
  }

 private:
  bool scatters() const { return cuts_input(collective().pattern); }

  absl::Status infer() override {
    if (!awaits_shape()) {
      FUNCOL_RETURN_IF_ERROR(find_pieces());
      const MessageShape own = *received_.unpack();
      return add_result(own.lengths, own.dtype);
    }
    if (!sizes_.empty()) FUNCOL_RETURN_IF_ERROR(check_lengths("sizes", sizes_, size()).status());
    // A dry run moves nothing, so it takes this rank's operand for the root's, if that could be.
    if (in_dry_run() && !find_pieces().ok()) received_ = PackedShape({DType::kFloat32, {0}});
    return absl::OkStatus();
  }

  // Fills `pieces_` from the inputs, and `received_` with this rank's piece.
  absl::Status find_pieces() {
    const auto add = [&](DType dtype, const DimVector& shape) {
      pieces_.emplace_back(MessageShape{dtype, shape});
    };
    if (form_ == Form::kList) {
      FUNCOL_RETURN_IF_ERROR(check_input_list());
      inputs().for_each([&](const TensorState& input) { add(input.dtype, input.shape); });
    } else if (const TensorState& input = inputs()[0]; scatters()) {
      FUNCOL_ASSIGN_OR_RETURN(dim_, normalize_dim(collective().dim, input.ndim()));
      FUNCOL_RETURN_IF_ERROR(find_lengths(input));
      DimVector shape = input.shape;
      for (const int64_t length : lengths_) {
        shape[dim_] = length;
        add(input.dtype, shape);
      }
    } else {
      FUNCOL_RETURN_IF_ERROR(collective().check_op(input.dtype));
      add(input.dtype, input.shape);
    }
    received_ = pieces_[scatters() ? rank() : 0];
    return absl::OkStatus();
  }

  absl::Status find_lengths(const TensorState& input) {
    const int64_t length = input.shape[dim_];
    if (sizes_.empty()) {
      lengths_.assign(size(), length / size());
      if (length % size() == 0) return absl::OkStatus();
      return invalid("dim ", dim_, " of ", detail::describe(input), " does not divide among ",
                     size(), " ranks");
    }
    lengths_ = sizes_;
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths("sizes", sizes_, size()));
    if (sum == length) return absl::OkStatus();
    return invalid("sizes add up to ", sum, ", but dim ", dim_, " of ", detail::describe(input),
                   " has ", length);
  }

  absl::Status check_expected_size(const MessageShape& shape) const {
    if (sizes_.empty() || in_dry_run()) return absl::OkStatus();
    const int dim = collective().dim_among(static_cast<int>(shape.lengths.size()));
    if (shape.lengths[dim] == sizes_[rank()]) return absl::OkStatus();
    const int root = world_ranks()[collective().root];
    const int self = world_ranks()[rank()];
    const std::string message =
        text("rank ", root, " sends a length of ", shape.lengths[dim], " on dim ", dim,
             ", but rank ", self, " expects ", sizes_[rank()]);
    return with_cause(absl::FailedPreconditionError(message),
                      {.kind = FailureCause::Kind::kDisagreement, .ranks = {root, self}});
  }

  void plan(Transfer& transfer) override {
    transfer.reset(collective().pattern);
    transfer.root = collective().root;
    // The dim is as the caller gave it, since only the root knows how many there are.
    transfer.fingerprint =
        collective().hash(call()).add(collective().dim).add(transfer.device.is_cpu()).value();
    transfer.device = Device::cpu();
    if (!awaits_shape()) {
      transfer.input.add(scatters() ? View::parts(pieces_.data(), sizeof(PackedShape))
                                    : View::contiguous(pieces_.data(), sizeof(PackedShape)));
    }
    transfer.output.add(View::contiguous(&received_, sizeof received_));
  }

  void plan_data(Transfer& transfer, DType dtype) {
    collective().begin(transfer, dtype);
    transfer.device = device().value_or(Device::cpu());
    transfer.uneven = scatters();
    reserve(transfer, 0);
    transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
    if (!scatters()) transfer.piece_bytes = transfer.result_bytes;
    if (awaits_shape()) return;
    if (form_ == Form::kList) {
      inputs().for_each(
          [&](const TensorState& input) { transfer.input.add_listed(whole_view(input)); });
    } else if (scatters()) {
      add_ranges(transfer.input, lengths_, [&](int64_t start, int64_t length) {
        return range_view(inputs()[0], dim_, start, length);
      });
    } else {
      transfer.input.add(whole_input(inputs()[0]));
    }
  }

  std::string arguments() const override {
    const std::string operands = awaits_shape() ? describe_any_shape() : inputs().describe();
    return text(form_ == Form::kList ? text("{", operands, "}", collective().describe_root())
                                     : operands + collective().describe(),
                sizes_.empty() ? "" : text(", sizes ", bracketed(sizes_)), ", shape_from_root");
  }

  Form form_;
  // As the caller gave them.
  std::vector<int64_t> sizes_;
  // On the root: each rank's piece, or the one piece of a broadcast. The scatter of a tensor cuts
  // `lengths_` along `dim_`.
  std::vector<PackedShape> pieces_;
  std::vector<int64_t> lengths_;
  int dim_ = 0;
  PackedShape received_;
  bool told_ = false;
};

}  // namespace

Future<Tensor> start_with_root_shape(const Group& group, const Call& call, Operand& x,
                                     const Collective& collective, Dims sizes) {
  return start<Tensor>(group, std::make_unique<RootShapedOp>(call, Inputs(std::move(x)), collective,
                                                             RootShapedOp::Form::kTensor, sizes));
}

Future<Tensor> start_with_root_shape(const Group& group, const Call& call, OperandList& tensors,
                                     const Collective& collective) {
  return start<Tensor>(group,
                       std::make_unique<RootShapedOp>(call, Inputs(std::move(tensors)), collective,
                                                      RootShapedOp::Form::kList, Dims()));
}

}  // namespace funcol::detail
