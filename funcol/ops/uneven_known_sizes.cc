#include <memory>
#include <string>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "ops/uneven_ops.h"

namespace funcol::detail {
namespace {

class UnevenSplitOp final : public Copyable<UnevenSplitOp> {
 public:
  UnevenSplitOp(const Call& call, Inputs inputs, const Collective& collective,
                std::vector<int64_t> sizes)
      : Copyable(call.variant(), std::move(inputs), collective), sizes_(std::move(sizes)) {}

 private:
  absl::Status infer() override {
    const TensorState& input = inputs()[0];
    FUNCOL_RETURN_IF_ERROR(collective().check_op(input.dtype));
    FUNCOL_ASSIGN_OR_RETURN(const int dim, normalize_dim(collective().dim, input.ndim()));
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths("sizes", sizes_, size()));
    if (sum != input.shape[dim]) {
      return invalid("sizes add up to ", sum, ", but dim ", dim, " of ", detail::describe(input),
                     " has ", input.shape[dim]);
    }
    DimVector shape = input.shape;
    shape[dim] = sizes_[rank()];
    return add_result(shape, input.dtype);
  }

  void plan(Transfer& transfer) override {
    const TensorState& input = inputs()[0];
    begin_uneven(transfer);
    Hash hash = collective().add_operand(collective().hash(call()), input.dtype, input.shape);
    transfer.fingerprint = hash.add_all(sizes_).value();
    if (reads_inputs()) add_ranges_of(transfer.input, input, sizes_);
    add_whole_result(transfer);
  }

  std::string arguments() const override {
    return text(TensorOp::arguments(), ", sizes ", bracketed(sizes_));
  }

  std::vector<int64_t> sizes_;
};

class ListScatterOp final : public Copyable<ListScatterOp> {
 public:
  using Copyable::Copyable;

 private:
  absl::Status infer() override {
    FUNCOL_RETURN_IF_ERROR(check_list_for_ranks());
    return add_result(inputs()[rank()].shape, inputs()[0].dtype);
  }

  void plan(Transfer& transfer) override {
    begin_uneven(transfer);
    Hash hash = collective().hash(call()).add(transfer.dtype);
    for (int peer = 0; peer < size(); ++peer) {
      hash.add_all(inputs()[peer].shape);
      if (reads_inputs()) transfer.input.add_listed(whole_view(inputs()[peer]));
    }
    transfer.fingerprint = hash.value();
    add_whole_result(transfer);
  }

  std::string arguments() const override {
    return text("{", inputs().describe(), "}", collective().describe_root());
  }
};

class ListGatherOp final : public Copyable<ListGatherOp> {
 public:
  ListGatherOp(const Call& call, Inputs inputs, Shapes shapes, int root)
      : Copyable(call, std::move(inputs), {.pattern = Pattern::kGather, .root = root}),
        shapes_(std::move(shapes)) {}

 private:
  absl::Status infer() override {
    if (std::ssize(shapes_) != size()) {
      return invalid("there are ", shapes_.size(), " shapes for a group of ", size());
    }
    if (Dims(shapes_[rank()]) != Dims(inputs()[0].shape)) {
      return invalid("this rank's shape is given as ", bracketed(shapes_[rank()]), ", but it has ",
                     inputs().describe());
    }
    for (const auto& shape : shapes_) FUNCOL_RETURN_IF_ERROR(add_result(shape, inputs()[0].dtype));
    return absl::OkStatus();
  }

  void plan(Transfer& transfer) override {
    begin_uneven(transfer);
    Hash hash = collective().hash(call()).add(transfer.dtype);
    for (const auto& shape : shapes_) hash.add_all(shape);
    transfer.fingerprint = hash.value();
    transfer.input.add(whole_view(inputs()[0]));
    add_result_per_rank(transfer);
  }

  std::string arguments() const override {
    std::string listed = text(inputs().describe(), ", shapes");
    for (const auto& shape : shapes_) listed += text(" ", bracketed(shape));
    return listed + collective().describe_root();
  }

  Shapes shapes_;
};

}  // namespace

Future<Tensor> start_split(const Group& group, const Call& call, Operand& x,
                           const Collective& collective, const std::vector<int64_t>& sizes) {
  if (sizes.empty()) return start_even(group, call, x, collective);
  return start<Tensor>(
      group, std::make_unique<UnevenSplitOp>(call, Inputs(std::move(x)), collective, sizes));
}

Future<Tensor> start_list_scatter(const Group& group, const Call& call, OperandList& tensors,
                                  int root) {
  const Collective scatter{.pattern = Pattern::kScatter, .root = root};
  return start<Tensor>(group,
                       std::make_unique<ListScatterOp>(call, Inputs(std::move(tensors)), scatter));
}

Future<std::vector<Tensor>> start_list_gather(const Group& group, const Call& call, Operand& x,
                                              Shapes shapes, int root) {
  return start<std::vector<Tensor>>(
      group, std::make_unique<ListGatherOp>(call, Inputs(std::move(x)), std::move(shapes), root));
}

}  // namespace funcol::detail
