#include "ops/even_call.h"

#include <algorithm>

#include "base/lists.h"
#include "base/status.h"
#include "ops/plain_call.h"

namespace funcol::detail {
namespace {

uint32_t bit_of(DType dtype) { return 1U << static_cast<int>(dtype); }

}  // namespace

absl::Status EvenArguments::check_op(DType dtype) const {
  return reduces(pattern) || op == ReduceOp::kAvg ? check_reduction(dtype, op) : absl::OkStatus();
}

View EvenArguments::applied_to(View input, DType dtype, int ranks) const {
  if (divides()) input.convert({dtype, dtype, Conversion::Share::kQuotient, ranks});
  return input;
}

std::string EvenArguments::describe() const {
  std::string listed;
  if (reduces(pattern) || op == ReduceOp::kAvg) listed += text(", ", op);
  if (cuts_input(pattern) != cuts_output(pattern)) listed += text(", dim ", dim);
  if (has_root(pattern)) listed += text(", root ", root);
  return listed;
}

Dims gathered_shape(const TensorState& input) {
  static constexpr int64_t kOne[] = {1};
  return input.shape.empty() ? Dims(kOne) : Dims(input.shape);
}

absl::Status EvenCall::check_arguments() const { return check_rank("root", given_.root, size()); }

absl::Status EvenCall::infer() {
  begin_results();
  for (size_t index = 0; index < inputs().size(); ++index) {
    FUNCOL_RETURN_IF_ERROR(infer_result(inputs()[index]));
  }
  return absl::OkStatus();
}

absl::Status EvenCall::infer_result(const TensorState& input) {
  const bool divides = cuts_input(given_.pattern);
  const bool joins = cuts_output(given_.pattern);
  FUNCOL_RETURN_IF_ERROR(given_.check_op(input.dtype));
  if (!divides && !joins) {
    add_result(dense_like(input), &input);
    return absl::OkStatus();
  }

  const Dims given = divides ? Dims(input.shape) : gathered_shape(input);
  DimVector shape(given.begin(), given.end());
  FUNCOL_ASSIGN_OR_RETURN(const int dim, normalize_dim(given_.dim, static_cast<int>(shape.size())));
  if (divides && shape[dim] % size() != 0) {
    return invalid("dim ", dim, " of ", detail::describe(input), " does not divide among ", size(),
                   " ranks");
  }
  if (divides) shape[dim] /= size();
  if (joins && __builtin_mul_overflow(shape[dim], size(), &shape[dim])) {
    return invalid("the result's size overflows 64 bits");
  }
  return add_result(shape, input.dtype, &input);
}

void EvenCall::plan(Transfer& transfer) {
  Hash hash = given_.hash(call());
  for (size_t index = 0; index < inputs().size(); ++index) {
    hash = given_.add_input(hash, inputs()[index]);
  }
  transfer.fingerprint = hash.value();
  if (inputs().size() == 0) return transfer.reset(Pattern::kBarrier);
  plan_dtype_of(transfer, 0);
}

void EvenCall::plan_dtype_of(Transfer& transfer, size_t first) {
  given_.begin_transfer(transfer, inputs()[first].dtype);
  dtypes_planned_ |= bit_of(transfer.dtype);
  const bool reads = reads_inputs();
  const bool takes_whole_inputs = !cuts_input(given_.pattern) && !given_.divides();
  for (size_t index = first; index < inputs().size(); ++index) {
    const TensorState& input = inputs()[index];
    if (input.dtype != transfer.dtype) continue;
    const int dim = given_.dim_of(input);
    if (reads && input.contiguous && takes_whole_inputs) {
      transfer.input.add_rows(input.data, input.memory.get(), 1, input.nbytes(), 0);
    } else if (reads) {
      transfer.input.add(cuts_input(given_.pattern)
                             ? range_view(input, dim, 0, input.shape[dim] / size())
                             : given_.applied_to(whole_view(input), input.dtype, size()));
    }
    const int64_t offset = reserve(transfer, index);
    if (cuts_output(given_.pattern)) {
      const TensorState& result = state_of(results()[index]);
      View part = range_view(result, dim, 0, result.shape[dim] / size());
      part.offset += offset;
      transfer.output.add(std::move(part));
    }
  }
  if (!cuts_output(given_.pattern)) {
    transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
  }
  transfer.piece_bytes = transfer.output.piece(0).bytes;
}

absl::StatusOr<bool> EvenCall::resume(Transfer& transfer) {
  if (inputs().size() == 1) {
    deliver(transfer);
    return false;
  }
  int64_t offset = 0;
  for (size_t index = 0; index < inputs().size(); ++index) {
    if (inputs()[index].dtype != transfer.dtype) continue;
    deliver(transfer, index, offset);
    offset += state_of(results()[index]).nbytes();
  }
  for (size_t index = 0; index < inputs().size(); ++index) {
    if ((dtypes_planned_ & bit_of(inputs()[index].dtype)) != 0) continue;
    plan_dtype_of(transfer, index);
    return true;
  }
  return false;
}

bool EvenCall::reads_inputs() const { return given_.reads_input(rank()); }

std::string EvenCall::arguments() const { return inputs().describe() + given_.describe(); }

absl::Status PermuteCall::check_arguments() const {
  std::vector<int> sorted = destinations_;
  std::sort(sorted.begin(), sorted.end());
  if (sorted.size() != static_cast<size_t>(size()) || sorted.front() != 0 ||
      sorted.back() != size() - 1 ||
      std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) {
    return invalid("the destinations ", bracketed(destinations_), " do not name each of ", size(),
                   " ranks once");
  }
  return absl::OkStatus();
}

void PermuteCall::plan(Transfer& transfer) {
  EvenCall::plan(transfer);
  transfer.fingerprint = Hash(transfer.fingerprint).add_all(destinations_).value();
  transfer.destination = destinations_[rank()];
  transfer.source = static_cast<int>(std::find(destinations_.begin(), destinations_.end(), rank()) -
                                     destinations_.begin());
}

std::string PermuteCall::arguments() const {
  return text(EvenCall::arguments(), ", destinations ", bracketed(destinations_));
}

Future<Tensor> start_even(const Group& group, const Call& call, Operand& x,
                          const EvenArguments& arguments) {
  if (std::optional<Future<Tensor>> started = start_plain(group, call, x, arguments)) {
    return *std::move(started);
  }
  return start<Tensor>(group, std::make_unique<EvenCall>(call, Inputs(std::move(x)), arguments));
}

Future<std::vector<Tensor>> start_even(const Group& group, const Call& call, OperandList& tensors,
                                       const EvenArguments& arguments) {
  return start<std::vector<Tensor>>(
      group, std::make_unique<EvenCall>(call, Inputs(std::move(tensors)), arguments));
}

}  // namespace funcol::detail
