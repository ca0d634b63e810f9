#include <algorithm>
#include <bitset>
#include <memory>
#include <optional>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "funcol/collectives.h"
#include "ops/start.h"
#include "runtime/inline_call.h"

namespace funcol {
namespace detail {
namespace {

// A collective in which every rank has the same shapes, so that each result's shape follows from
// its input's. Several inputs make a coalesced call, with one transfer for each dtype.
class EvenOp : public Copyable<EvenOp> {
 public:
  using Copyable::Copyable;

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    deliver(transfer);
    for (size_t index = 1; dtypes_differ_ && index < inputs().size(); ++index) {
      if (dtypes_planned_.test(static_cast<size_t>(inputs()[index].dtype))) continue;
      plan_dtype(transfer, inputs()[index].dtype);
      return true;
    }
    return false;
  }

 protected:
  void plan(Transfer& transfer) override {
    Hash hash = collective().hash(call());
    inputs().for_each([&](const TensorState& input) {
      hash = collective().add_operand(hash, input.dtype, input.shape);
    });
    transfer.fingerprint = hash.value();
    if (inputs().size() == 0) return transfer.reset(Pattern::kBarrier);
    plan_dtype(transfer, inputs()[0].dtype);
  }

 private:
  absl::Status infer() override {
    begin_results();
    absl::Status status;
    std::optional<DType> checked;
    inputs().for_each([&](const TensorState& input) {
      if (status.ok() && input.dtype != checked) {
        if (checked.has_value()) dtypes_differ_ = true;
        checked = input.dtype;
        status = collective().check_op(call(), input.dtype);
      }
      if (!status.ok()) return;
      if (collective().cuts()) {
        status = infer_cut_result(input);
      } else {
        add_result(dense_like(input), &input);
      }
    });
    return status;
  }

  absl::Status infer_cut_result(const TensorState& input) {
    DimVector shape = shape_to_cut(input);
    FUNCOL_ASSIGN_OR_RETURN(const int dim,
                            normalize_dim(collective().dim, static_cast<int>(shape.size())));
    if (cuts_input(collective().pattern) && shape[dim] % size() != 0) {
      return invalid("dim ", dim, " of ", detail::describe(input), " does not divide among ",
                     size(), " ranks");
    }
    if (__builtin_mul_overflow(collective().piece_length(shape[dim], size()),
                               collective().output_length(1, size()), &shape[dim])) {
      return invalid("the result's size overflows 64 bits");
    }
    return add_result(shape, input.dtype, &input);
  }

  // Plans the transfer of the inputs that have `dtype`.
  [[gnu::flatten]] void plan_dtype(Transfer& transfer, DType dtype) {
    const Collective given = collective();
    const bool reads = reads_inputs();
    const int ranks = size();
    given.begin(transfer, dtype);
    dtypes_planned_.set(static_cast<size_t>(dtype));
    inputs().for_each([&](const TensorState& input) {
      if (input.dtype != dtype) return;
      const EvenSplit split = given.split(input.nbytes(), input.shape, ranks);
      const int64_t offset = transfer.reserve(given.output_length(split.piece_bytes, ranks));
      if (cuts_output(given.pattern)) given.add_output(transfer, split, {.offset = offset});
      if (!reads) return;
      if (input.contiguous && !given.divides()) {
        given.add_input(transfer, split, {input.data, input.memory.get()});
      } else if (cuts_input(given.pattern)) {
        const int dim = given.dim_among(input.ndim());
        transfer.input.add(range_view(input, dim, 0, input.shape[dim] / ranks));
      } else {
        transfer.input.add(whole_input(input));
      }
    });
    premultiply(call(), transfer);
    // Uncut results lie end to end, and a reduction needs them as one view.
    if (!cuts_output(given.pattern)) {
      transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
    }
    transfer.piece_bytes = transfer.output.piece(0).bytes;
  }

  // By DType, whether its transfer has been planned.
  std::bitset<64> dtypes_planned_;
  bool dtypes_differ_ = false;
};

class PermuteOp final : public Copyable<PermuteOp, EvenOp> {
 public:
  PermuteOp(const Call& call, Inputs inputs, absl::Span<const int> destinations)
      : Copyable(call, std::move(inputs), {Pattern::kPermute}),
        destinations_(destinations.begin(), destinations.end()) {}

 private:
  absl::Status check_arguments() const override {
    std::vector<int> sorted = destinations_;
    std::ranges::sort(sorted);
    if (sorted == all_ranks(size())) return absl::OkStatus();
    return invalid("the destinations ", bracketed(destinations_), " do not name each of ", size(),
                   " ranks once");
  }

  void plan(Transfer& transfer) override {
    EvenOp::plan(transfer);
    transfer.fingerprint = Hash(transfer.fingerprint).add_all(destinations_).value();
    transfer.destination = destinations_[rank()];
    transfer.source =
        static_cast<int>(std::ranges::find(destinations_, rank()) - destinations_.begin());
  }

  std::string arguments() const override {
    return text(EvenOp::arguments(), ", destinations ", bracketed(destinations_));
  }

  std::vector<int> destinations_;
};

// Whether the input is one plain contiguous host tensor, and the call is sure to pass its checks.
bool may_run_inline(const TensorState& input, const Collective& collective,
                    const Communicator& group) {
  constexpr int64_t kMostElements = int64_t{1} << 36;
  if (!input.contiguous || !input.device.is_cpu() || input.wrapper != nullptr || input.numel == 0 ||
      input.numel > kMostElements || collective.root < 0 || collective.root >= group.size() ||
      (collective.reads_input(group.rank()) && !has_data(input)) || collective.divides() ||
      !collective.check_op(input.dtype).ok()) {
    return false;
  }
  if (!collective.cuts()) return true;
  const int dim = collective.dim_among(input.ndim());
  return dim >= 0 && dim < input.ndim() &&
         (!cuts_input(collective.pattern) || input.shape[dim] % group.size() == 0);
}

Tensor inline_result(const TensorState& input, const Collective& collective, int ranks) {
  if (!collective.cuts()) return dense_like(input);
  const int dim = collective.dim_among(input.ndim());
  const int64_t piece = collective.piece_length(input.shape[dim], ranks);
  return dense_like(input, dim, collective.output_length(piece, ranks));
}

// Returns nothing, and has done nothing, if the call must be queued. Flattened, since the layer is
// one large unit, in which the compiler runs out of its budget for inlining.
[[gnu::flatten]] std::optional<Future<Tensor>> start_inline(const ProcessGroup& group,
                                                            const Call& call, const Tensor& tensor,
                                                            const Collective& collective) {
  const TensorState& input = state_of(tensor);
  const Communicator& communicator = communicator_of(group);
  if (call.premultiplied || !may_run_inline(input, collective, communicator)) return std::nullopt;
  InlineCall running(group, call);
  if (!running.possible()) return std::nullopt;

  const EvenSplit split = collective.split(input.nbytes(), input.shape, communicator.size());
  Transfer& transfer = running.transfer();
  pass_options(call, transfer);
  collective.begin(transfer, input.dtype);
  transfer.fingerprint =
      collective.add_operand(collective.hash(call), input.dtype, input.shape).value();
  transfer.piece_bytes = split.piece_bytes;
  transfer.makes_result = true;
  transfer.result_bytes = collective.output_length(split.piece_bytes, split.ranks);
  const bool reads = collective.reads_input(communicator.rank());
  const bool flat = split.rows == 1 && running.may_be_flat();
  if (!flat) {
    if (reads) collective.add_input(transfer, split, {input.data, input.memory.get()});
    collective.add_output(transfer, split, {});
  } else if (reads) {
    transfer.flat_input = input.data;
  }
  running.start(flat);

  // The record and the result are made while the first message travels.
  running.draft_record().set(1, input.dtype, input.shape, input.nbytes());
  auto state = std::make_unique<FutureState<Tensor>>();
  state->shapes_known = true;
  Tensor& result = state->value.emplace(inline_result(input, collective, split.ranks));
  if (!running.try_finish()) {
    auto op = std::make_unique<EvenOp>(call, Inputs(Operand(tensor)), collective);
    op->adopt_inline(communicator, *state);
    return FutureAccess::make<Tensor>(running.enqueue(std::move(op), std::move(state)));
  }
  running.succeed();
  if (transfer.result) attach_storage(result, std::move(transfer.result), transfer.result_data);
  state->succeed_unshared();
  return FutureAccess::make<Tensor>(
      WorkAccess::make(Ref<Completion>::adopt(state.release()), nullptr));
}

}  // namespace

Future<Tensor> start_even(const Group& group, const Call& call, Operand& x,
                          const Collective& collective) {
  const Tensor* tensor = Inputs::ready_tensor(x);
  if (tensor != nullptr && group.process_group().ok() &&
      (!call.timeout || *call.timeout > absl::ZeroDuration())) {
    std::optional<Future<Tensor>> started =
        start_inline(*group.process_group(), call, *tensor, collective);
    if (started) return *std::move(started);
  }
  return start<Tensor>(group, std::make_unique<EvenOp>(call, Inputs(std::move(x)), collective));
}

Future<std::vector<Tensor>> start_even(const Group& group, const Call& call, OperandList& tensors,
                                       const Collective& collective) {
  return start<std::vector<Tensor>>(
      group, std::make_unique<EvenOp>(call, Inputs(std::move(tensors)), collective));
}

}  // namespace detail

Future<Tensor> permute_tensor(Operand x, absl::Span<const int> destinations, const Group& group,
                              const PermuteOptions& options, SourceLocation where) {
  using namespace detail;
  constexpr CallName kName("permute_tensor");
  return start<Tensor>(group, std::make_unique<PermuteOp>(Call(kName, options, where),
                                                          Inputs(std::move(x)), destinations));
}

Future<void> barrier(const Group& group, const BarrierOptions& options, SourceLocation where) {
  using namespace detail;
  constexpr CallName kName("barrier");
  return start<void>(group,
                     std::make_unique<EvenOp>(Call(kName, options, where), Inputs(), Collective()));
}

}  // namespace funcol
