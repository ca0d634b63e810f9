// The collectives whose input or result is a list, with a tensor of any shape for each rank.
#include <algorithm>
#include <array>
#include <memory>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "funcol/adjoints.h"
#include "ops/start.h"

namespace funcol {
namespace detail {
namespace {

using Shapes = std::vector<std::vector<int64_t>>;

class ListOp : public TensorOp {
 public:
  ListOp(const Call& call, Inputs inputs, const Collective& collective, Shapes shapes = {})
      : TensorOp(call, std::move(inputs), collective), result_shapes_(std::move(shapes)) {}

 protected:
  // The shape of the tensor from each rank, if the caller gave the shapes.
  const Shapes& result_shapes() const { return result_shapes_; }

  absl::Status add_given_results() {
    for (const Dims shape : result_shapes_) {
      FUNCOL_RETURN_IF_ERROR(add_result(shape, inputs()[0].dtype));
    }
    return absl::OkStatus();
  }

  // Plans the transfer in which each input and each result is one piece.
  void plan_tensors(Transfer& transfer) {
    const auto add = [](Side& side, bool cut, View view) {
      return cut ? side.add_listed(std::move(view)) : side.add(std::move(view));
    };
    begin_uneven(transfer);
    for (size_t index = 0; reads_inputs() && index < inputs().size(); ++index) {
      add(transfer.input, cuts_input(transfer.pattern), whole_view(inputs()[index]));
    }
    for (size_t index = 0; index < results().size(); ++index) {
      View output = whole_view(state_of(results()[index]));
      output.offset = reserve(transfer, index);
      add(transfer.output, cuts_output(transfer.pattern), std::move(output));
    }
  }

 private:
  Shapes result_shapes_;
};

// In a scatter and a gather every rank knows every shape, so the fingerprint covers the shapes.
class ListScatterOp final : public Copyable<ListScatterOp, ListOp> {
 public:
  using Copyable::Copyable;

 private:
  absl::Status infer() override {
    FUNCOL_RETURN_IF_ERROR(check_input_list());
    return add_result(inputs()[rank()].shape, inputs()[0].dtype);
  }

  void plan(Transfer& transfer) override {
    Hash hash = collective().hash(call()).add(inputs()[0].dtype);
    for (int peer = 0; peer < size(); ++peer) hash.add_all(inputs()[peer].shape);
    transfer.fingerprint = hash.value();
    plan_tensors(transfer);
  }

  std::string arguments() const override {
    return text("{", inputs().describe(), "}", collective().describe_root());
  }
};

class ListGatherOp final : public Copyable<ListGatherOp, ListOp> {
 public:
  using Copyable::Copyable;

 private:
  absl::Status infer() override {
    if (std::ssize(result_shapes()) != size()) {
      return invalid("there are ", result_shapes().size(), " shapes for a group of ", size());
    }
    const Dims own = result_shapes()[rank()];
    if (own == Dims(inputs()[0].shape)) return add_given_results();
    return invalid("this rank's shape is given as ", bracketed(own), ", but it has ",
                   inputs().describe());
  }

  void plan(Transfer& transfer) override {
    Hash hash = collective().hash(call()).add(inputs()[0].dtype);
    for (const Dims shape : result_shapes()) hash.add_all(shape);
    transfer.fingerprint = hash.value();
    plan_tensors(transfer);
  }

  std::string arguments() const override {
    std::string listed = text(inputs().describe(), ", shapes");
    for (const Dims shape : result_shapes()) listed += text(" ", bracketed(shape));
    return listed + collective().describe_root();
  }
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

class ListAllToAllOp final : public Copyable<ListAllToAllOp, ListOp> {
 public:
  using Copyable::Copyable;

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (!exchange_.just_finished()) return TensorOp::resume(transfer);
    FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const FixedShape> shapes,
                            exchange_.received(world_ranks(), rank(), "the shape ", ""));
    for (int peer = 0; result_shapes().empty() && peer < size(); ++peer) {
      FUNCOL_RETURN_IF_ERROR(add_result(shapes[peer].dims(), inputs()[0].dtype));
    }
    plan_tensors(transfer);
    return true;
  }

 private:
  absl::Status infer() override {
    FUNCOL_RETURN_IF_ERROR(check_input_list());
    const size_t given = result_shapes().size();
    if (given == 0 || given == inputs().size()) return add_given_results();
    return invalid("output_shapes has ", given, " entries for a group of ", size());
  }

  void plan(Transfer& transfer) override {
    std::vector<FixedShape> sent;
    sent.reserve(size());
    for (int peer = 0; peer < size(); ++peer) sent.emplace_back(inputs()[peer].shape);
    exchange_.begin(transfer, call().hash().add(inputs()[0].dtype), std::move(sent),
                    std::vector<FixedShape>(result_shapes().begin(), result_shapes().end()));
  }

  SizeExchange<FixedShape> exchange_;
};

// A failed operand, which refuses a call that was given `sizes`.
Operand refuse_sizes(const Call& call) {
  return Operand(refuse(call, invalid("a list has its own sizes, and takes no others")));
}

}  // namespace
}  // namespace detail

Future<std::vector<Tensor>> all_to_all(OperandList tensors, const Group& group,
                                       const AllToAllOptions& options, SourceLocation where) {
  using namespace detail;
  constexpr CallName kName("all_to_all");
  return start<std::vector<Tensor>>(
      group,
      std::make_unique<ListAllToAllOp>(Call(kName, options, where), Inputs(std::move(tensors)),
                                       Collective{Pattern::kAllToAll}, options.output_shapes));
}

Future<Tensor> scatter(OperandList tensors, int root, const Group& group,
                       const ScatterOptions& options, SourceLocation where) {
  using namespace detail;
  constexpr CallName kName("scatter", "scatter of a list");
  const Call call(kName, options, where);
  if (!options.sizes.empty()) tensors = {refuse_sizes(call)};
  const Collective collective{.pattern = Pattern::kScatter, .root = root};
  if (options.shape_from_root) return start_with_root_shape(group, call, tensors, collective);
  return start<Tensor>(
      group, std::make_unique<ListScatterOp>(call, Inputs(std::move(tensors)), collective));
}

Future<std::vector<Tensor>> scatter_adjoint(Operand gradient,
                                            std::vector<std::vector<int64_t>> shapes, int root,
                                            const Group& group, const GatherOptions& options,
                                            SourceLocation where) {
  using namespace detail;
  const Call call(CallName("scatter_adjoint"), options, where);
  if (!options.sizes.empty()) gradient = refuse_sizes(call);
  const Collective collective{.pattern = Pattern::kGather, .root = root};
  return start<std::vector<Tensor>>(
      group, std::make_unique<ListGatherOp>(call, Inputs(std::move(gradient)), collective,
                                            std::move(shapes)));
}

}  // namespace funcol
