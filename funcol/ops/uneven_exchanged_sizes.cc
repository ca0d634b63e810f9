#include <algorithm>
#include <array>
#include <memory>
#include <ostream>
#include <string>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "ops/uneven_ops.h"

namespace funcol::detail {
namespace {

// An operation whose result is the ranks' pieces, of differing lengths, joined along one dim.
class JoiningOp : public TensorOp {
 public:
  // `expected` is the caller's option called `option`: the length from each rank, or empty.
  JoiningOp(const Call& call, Inputs inputs, const Collective& collective, std::string_view option,
            std::vector<int64_t> expected)
      : TensorOp(call.variant(), std::move(inputs), collective),
        option_(option),
        expected_(std::move(expected)) {}

  absl::StatusOr<bool> resume(Transfer& transfer) final {
    if (!lengths_.just_finished()) return TensorOp::resume(transfer);
    FUNCOL_ASSIGN_OR_RETURN(
        const Dims lengths,
        lengths_.received(world_ranks(), rank(), "a length of ", text(" on dim ", joined_dim())));
    if (expected_.empty()) FUNCOL_RETURN_IF_ERROR(add_joined_result(lengths));
    begin_uneven(transfer);
    add_input(transfer.input);
    reserve(transfer, 0);
    add_ranges_of(transfer.output, state_of(results()[0]), lengths);
    return true;
  }

 protected:
  // The length of the piece that this rank has for each rank.
  virtual std::vector<int64_t> lengths_sent() const = 0;
  virtual void add_input(Side& side) const = 0;

  // The collective's dim is in range for `shape`.
  absl::Status infer_join(Dims shape) {
    shape_.assign(shape.begin(), shape.end());
    shape_[joined_dim()] = 0;
    return expected_.empty() ? absl::OkStatus() : add_joined_result(expected_);
  }

  const std::vector<int64_t>& expected() const { return expected_; }
  std::string describe_expected() const {
    return expected_.empty() ? "" : text(", ", option_, " ", bracketed(expected_));
  }

 private:
  int joined_dim() const { return collective().dim_among(inputs()[0].ndim()); }

  void plan(Transfer& transfer) final {
    const Hash hash =
        collective().add_operand(collective().hash(call()), inputs()[0].dtype, shape_);
    lengths_.begin(transfer, hash, lengths_sent(), expected_);
  }

  absl::Status add_joined_result(Dims lengths) {
    DimVector shape = shape_;
    FUNCOL_ASSIGN_OR_RETURN(shape[joined_dim()], check_lengths(option_, lengths, size()));
    return add_result(shape, inputs()[0].dtype);
  }

  std::string_view option_;
  std::vector<int64_t> expected_;
  // The shape that the ranks share, with 0 for the joined dim.
  DimVector shape_;
  SizeExchange<int64_t> lengths_;
};

class UnevenGatherOp final : public Copyable<UnevenGatherOp, JoiningOp> {
 public:
  using Copyable::Copyable;

 private:
  absl::Status infer() override {
    const Dims shape = gathered_shape(inputs()[0]);
    FUNCOL_ASSIGN_OR_RETURN(const int dim,
                            normalize_dim(collective().dim, static_cast<int>(shape.size())));
    length_ = shape[dim];
    FUNCOL_RETURN_IF_ERROR(collective().check_op(inputs()[0].dtype));
    FUNCOL_RETURN_IF_ERROR(infer_join(shape));
    if (expected().empty() || expected()[rank()] == length_) return absl::OkStatus();
    return invalid("sizes gives this rank a length of ", expected()[rank()], ", but it has ",
                   length_);
  }

  std::vector<int64_t> lengths_sent() const override { return std::vector(size(), length_); }
  void add_input(Side& side) const override { side.add(whole_input(inputs()[0])); }
  std::string arguments() const override {
    return text(TensorOp::arguments(), ", uneven", describe_expected());
  }

  int64_t length_ = 0;
};

class UnevenAllToAllOp final : public Copyable<UnevenAllToAllOp, JoiningOp> {
 public:
  UnevenAllToAllOp(const Call& call, Inputs inputs, std::vector<int64_t> input_splits,
                   std::vector<int64_t> output_splits)
      : Copyable(call, std::move(inputs), {Pattern::kAllToAll}, "output_splits",
                 std::move(output_splits)),
        splits_(std::move(input_splits)) {}

 private:
  absl::Status infer() override {
    const TensorState& input = inputs()[0];
    FUNCOL_RETURN_IF_ERROR(normalize_dim(0, input.ndim()).status());
    const int64_t rows = input.shape[0];
    if (splits_.empty()) {
      if (rows % size() != 0) return invalid(rows, " rows do not divide among ", size(), " ranks");
      splits_.assign(size(), rows / size());
    }
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths("input_splits", splits_, size()));
    if (sum == rows) return infer_join(input.shape);
    return invalid("input_splits add up to ", sum, ", but there are ", rows, " rows");
  }

  std::vector<int64_t> lengths_sent() const override { return splits_; }
  void add_input(Side& side) const override { add_ranges_of(side, inputs()[0], splits_); }
  std::string arguments() const override {
    return text(inputs().describe(), ", input_splits ", bracketed(splits_), describe_expected());
  }

  std::vector<int64_t> splits_;
};

// A shape in a form that can travel between ranks.
struct FixedShape {
  explicit FixedShape(Dims shape) : ndim(std::ssize(shape)) {
    std::ranges::copy(shape, lengths.begin());
  }
  Dims dims() const { return {lengths.data(), static_cast<size_t>(ndim)}; }
  friend bool operator==(const FixedShape&, const FixedShape&) = default;
  friend std::ostream& operator<<(std::ostream& out, const FixedShape& shape) {
    return out << bracketed(shape.dims());
  }

  int64_t ndim;
  std::array<int64_t, kMaxDims> lengths{};
};

class ListAllToAllOp final : public Copyable<ListAllToAllOp> {
 public:
  ListAllToAllOp(const Call& call, Inputs inputs, Shapes output_shapes)
      : Copyable(call, std::move(inputs), {Pattern::kAllToAll}),
        expected_(std::move(output_shapes)) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (!shapes_.just_finished()) return TensorOp::resume(transfer);
    FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const FixedShape> shapes,
                            shapes_.received(world_ranks(), rank(), "the shape ", ""));
    begin_uneven(transfer);
    for (int peer = 0; peer < size(); ++peer) {
      if (expected_.empty())
        FUNCOL_RETURN_IF_ERROR(add_result(shapes[peer].dims(), transfer.dtype));
      transfer.input.add_listed(whole_view(inputs()[peer]));
    }
    add_result_per_rank(transfer);
    return true;
  }

 private:
  absl::Status infer() override {
    FUNCOL_RETURN_IF_ERROR(check_list_for_ranks());
    if (!expected_.empty() && expected_.size() != inputs().size()) {
      return invalid("output_shapes has ", expected_.size(), " entries for a group of ", size());
    }
    for (const auto& shape : expected_) {
      FUNCOL_RETURN_IF_ERROR(add_result(shape, inputs()[0].dtype));
    }
    return absl::OkStatus();
  }

  void plan(Transfer& transfer) override {
    std::vector<FixedShape> sent;
    sent.reserve(size());
    for (int peer = 0; peer < size(); ++peer) sent.emplace_back(inputs()[peer].shape);
    shapes_.begin(transfer, call().hash().add(inputs()[0].dtype), std::move(sent),
                  std::vector<FixedShape>(expected_.begin(), expected_.end()));
  }

  Shapes expected_;
  SizeExchange<FixedShape> shapes_;
};

}  // namespace

Future<Tensor> start_gather(const Group& group, const Call& call, Operand& x,
                            const Collective& collective, bool uneven,
                            const std::vector<int64_t>& sizes) {
  if (!uneven && sizes.empty()) return start_even(group, call, x, collective);
  return start<Tensor>(group, std::make_unique<UnevenGatherOp>(call, Inputs(std::move(x)),
                                                               collective, "sizes", sizes));
}

Future<Tensor> start_all_to_all(const Group& group, const Call& call, Operand& x,
                                const std::vector<int64_t>& input_splits,
                                const std::vector<int64_t>& output_splits) {
  if (input_splits.empty() && output_splits.empty()) {
    return start_even(group, call, x, {Pattern::kAllToAll});
  }
  return start<Tensor>(group, std::make_unique<UnevenAllToAllOp>(call, Inputs(std::move(x)),
                                                                 input_splits, output_splits));
}

Future<std::vector<Tensor>> start_list_all_to_all(const Group& group, const Call& call,
                                                  OperandList& tensors, Shapes output_shapes) {
  return start<std::vector<Tensor>>(
      group,
      std::make_unique<ListAllToAllOp>(call, Inputs(std::move(tensors)), std::move(output_shapes)));
}

}  // namespace funcol::detail
