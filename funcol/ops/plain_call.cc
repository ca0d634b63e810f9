#include "ops/plain_call.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "runtime/inline_call.h"

namespace funcol::detail {
namespace {

void sketch_input(TensorMeta& operands, const TensorState& input) {
  operands.set(1, input.dtype, input.shape, input.nbytes());
}

void deliver(Transfer& transfer, Tensor& result) {
  if (transfer.result) attach_storage(result, std::move(transfer.result), transfer.result_data);
}

// What is queued if the transfer does not finish promptly.
class PlainCall final : public Operation {
 public:
  PlainCall(const Call& call, Tensor input, const EvenArguments& arguments, Tensor& result)
      : Operation(call), input_(std::move(input)), given_(arguments), result_(result) {}

  std::string arguments() const override {
    return detail::describe(state_of(input_)) + given_.describe();
  }
  void sketch(TensorMeta& operands) const override { sketch_input(operands, state_of(input_)); }
  absl::Status begin(Transfer& /*transfer*/) override {
    return absl::InternalError("a prompt call begins before it is queued");
  }
  absl::StatusOr<bool> resume(Transfer& transfer) override {
    deliver(transfer, result_);
    return false;
  }
  int64_t held_bytes() const override { return input_.nbytes(); }
  bool holds_input_alone() const override { return held_alone(state_of(input_)); }

 private:
  Tensor input_;
  EvenArguments given_;
  Tensor& result_;
};

bool is_plain(const TensorState& input, const EvenArguments& given, int dim,
              const Communicator& group) {
  constexpr int64_t kMostElements = int64_t{1} << 36;
  if (!input.contiguous || !input.device.is_cpu() || input.wrapper != nullptr || input.numel == 0 ||
      input.numel > kMostElements || given.root < 0 || given.root >= group.size()) {
    return false;
  }
  if (given.reads_input(group.rank()) && !has_data(input)) return false;
  if (reduces(given.pattern) ? !given.check_op(input.dtype).ok() : given.op != ReduceOp::kSum) {
    return false;
  }
  if (!cuts_input(given.pattern) && !cuts_output(given.pattern)) return true;
  return dim >= 0 && dim < input.ndim() &&
         (!cuts_input(given.pattern) || input.shape[dim] % group.size() == 0);
}

// These two do as EvenCall::plan. Patterns that cut along `dim` have a piece of each of `rows`.
void plan(Transfer& transfer, const Call& call, const TensorState& input,
          const EvenArguments& given, int ranks) {
  call.pass_options(transfer);
  given.begin_transfer(transfer, input.dtype);
  transfer.fingerprint = given.add_input(given.hash(call), input).value();
  transfer.piece_bytes = cuts_input(given.pattern) ? input.nbytes() / ranks : input.nbytes();
  transfer.makes_result = true;
  transfer.result_bytes = transfer.piece_bytes * (cuts_output(given.pattern) ? ranks : 1);
}

void add_views(Transfer& transfer, const TensorState* input, int64_t rows, int ranks) {
  const auto lay_out = [&](Side& side, bool cut, std::byte* data, Memory* memory) {
    if (!cut) return side.add_rows(data, memory, 1, transfer.piece_bytes, 0);
    side.add_rows(data, memory, rows, transfer.piece_bytes / rows, ranks);
  };
  if (input != nullptr) {
    lay_out(transfer.input, cuts_input(transfer.pattern), input->data, input->memory.get());
  }
  lay_out(transfer.output, cuts_output(transfer.pattern), nullptr, nullptr);
}

Tensor make_result(const TensorState& input, Pattern pattern, int dim, int ranks) {
  if (cuts_input(pattern) == cuts_output(pattern)) return dense_like(input);
  const int64_t length = input.shape[dim];
  return dense_like(input, dim, cuts_input(pattern) ? length / ranks : length * ranks);
}

}  // namespace

std::optional<Future<Tensor>> start_plain(const Group& group, const Call& call, const Operand& x,
                                          const EvenArguments& arguments) {
  const Tensor* tensor = Inputs::at_hand(x);
  if (tensor == nullptr || !group.process_group().ok() ||
      (call.timeout && *call.timeout <= absl::ZeroDuration())) {
    return std::nullopt;
  }
  const TensorState& input = state_of(*tensor);
  const Communicator& ranks = communicator_of(*group.process_group());
  const int dim = arguments.dim_of(input);
  if (!is_plain(input, arguments, dim, ranks)) return std::nullopt;
  InlineCall prompt(*group.process_group(), call);
  if (!prompt.possible()) return std::nullopt;

  Transfer& transfer = prompt.transfer();
  plan(transfer, call, input, arguments, ranks.size());
  int64_t rows = 1;
  if (cuts_input(arguments.pattern) || cuts_output(arguments.pattern)) {
    for (int outer = 0; outer < dim; ++outer) rows *= input.shape[outer];
  }
  const bool reads = arguments.reads_input(ranks.rank());
  const bool flat =
      rows == 1 && transfer.result_bytes <= kLargestPrivateBytes && prompt.may_be_flat();
  if (!flat) {
    add_views(transfer, reads ? &input : nullptr, rows, ranks.size());
  } else if (reads) {
    transfer.flat_input = input.data;
  }
  prompt.start(flat);

  // Done while the first message travels.
  auto state = std::make_unique<FutureState<Tensor>>();
  state->shapes_known = true;
  Tensor& result = state->value.emplace(make_result(input, arguments.pattern, dim, ranks.size()));
  if (flat && transfer.receives(ranks.rank())) {
    transfer.result = allocate_private(transfer.result_bytes);
    transfer.flat_output = transfer.result_data = transfer.result->data();
  }
  if (!prompt.try_finish()) {
    auto queued = std::make_unique<PlainCall>(call, *tensor, arguments, result);
    return FutureAccess::make<Tensor>(prompt.queue(std::move(queued), std::move(state)));
  }
  sketch_input(prompt.record(), input);
  deliver(transfer, result);
  state->succeed_unshared();
  return FutureAccess::make<Tensor>(
      WorkAccess::make(Ref<Completion>::adopt(state.release()), nullptr));
}

}  // namespace funcol::detail
