#include "ops/tensor_op.h"

#include <algorithm>

#include "base/status.h"
#include "runtime/observer.h"
#include "trace/call_notes.h"

namespace funcol::detail {

std::unique_ptr<TensorOp> TensorOp::with_inputs(Inputs inputs, Stream stream) const {
  std::unique_ptr<TensorOp> copied = copy();
  copied->inputs_ = std::move(inputs);
  copied->set_stream(stream);
  copied->one_result_ = nullptr;
  copied->many_results_ = nullptr;
  return copied;
}

absl::Status TensorOp::check_at_call(const ProcessGroup& group) {
  if (Observer::any()) [[unlikely]] {
    notes_ = std::make_shared<CallNotes>(with_inputs({}));
  }
  group_ = &communicator_of(group);
  const bool settled = inputs_.settled();
  if (!settled) inputs_.wake_when_settled(*GroupAccess::handle(group));
  FUNCOL_RETURN_IF_ERROR(inputs_.failure());
  FUNCOL_RETURN_IF_ERROR(refuse(call(), check_arguments()));
  return check(settled);
}

void TensorOp::input_meta(TensorMeta& operands) const {
  if (!inputs_.shapes_known() || inputs_.size() == 0 || awaits_shape()) return;
  const TensorState& first = inputs_[0];
  operands.set(inputs_.size(), first.dtype, first.shape,
               inputs_.size() == 1 ? first.nbytes() : held_bytes_);
}

DryRunResult TensorOp::dry_run(const Communicator& group) {
  std::optional<std::vector<Tensor>> results;
  many_results_ = &results;
  group_ = &group;
  in_dry_run_ = true;
  Transfer transfer;
  DryRunResult result;
  for (bool more = begin(transfer).ok(); more; more = resume(transfer).value_or(false)) {
    result.fingerprint = transfer.fingerprint;
    // A transfer that makes no result is a SizeExchange.
    if (transfer.makes_result) result.bytes_sent += transfer.bytes_sent(rank(), size());
  }
  many_results_ = nullptr;
  return result;
}

absl::Status TensorOp::begin(Transfer& transfer) {
  if (!checked_) FUNCOL_RETURN_IF_ERROR(check(true));
  transfer.device = device_;
  plan(transfer);
  // A run of inputs with one wrapper counts once, so a rank need not know the length of a list.
  const TensorState* run = nullptr;
  for (size_t index = 0; wrapped_ && index < inputs_.size(); ++index) {
    const TensorState& input = inputs_[index];
    if (!compares_wrapper(index)) continue;
    if (run != nullptr ? same_wrapper(input, *run) : input.wrapper == nullptr) continue;
    run = &input;
    transfer.fingerprint =
        Hash(transfer.fingerprint).add(index).add_all(describe_wrapper(input)).value();
  }
  return absl::OkStatus();
}

absl::Status TensorOp::check(bool settled) {
  FUNCOL_RETURN_IF_ERROR(inputs_.failure());
  if (!inputs_.shapes_known()) return absl::OkStatus();
  if (!std::exchange(inferred_, true)) {
    if (notes_ != nullptr) notes_->set_operands(inputs_);
    if (inputs_.size() > 0) device_ = inputs_[0].device;
    const TensorState* elsewhere = nullptr;
    inputs_.for_each([&](const TensorState& input) {
      if (input.device != device_ && elsewhere == nullptr) elsewhere = &input;
      wrapped_ |= input.wrapper != nullptr;
      held_bytes_ += std::min(input.nbytes(), INT64_MAX - held_bytes_);
    });
    if (elsewhere != nullptr) {
      return refuse(call(), invalid("the list mixes ", device_, " and ", elsewhere->device));
    }
    // Expanded views can be this large, and sums of their sizes would overflow.
    if (held_bytes_ > int64_t{1} << 61) return refuse(call(), invalid("the input is too large"));
    FUNCOL_RETURN_IF_ERROR(refuse(call(), infer()));
  }
  if (!settled) return absl::OkStatus();
  if (reads_inputs() && !in_dry_run()) FUNCOL_RETURN_IF_ERROR(check_data());
  checked_ = true;
  return absl::OkStatus();
}

absl::Status TensorOp::check_data() const {
  absl::Status first;
  inputs_.for_each([&](const TensorState& input) {
    if (!has_data(input)) {
      if (first.ok()) first = refuse(call(), check_has_data(input));
    } else if (!device_.is_cpu() && first.ok()) {
      // Like a failed future, a result whose call has failed since `wait_on` passes its error on.
      first = error_in(*input.memory);
    }
  });
  return first;
}

absl::Status TensorOp::check_input_list() const {
  if (inputs_.size() != static_cast<size_t>(size())) {
    return invalid("the list has ", inputs_.size(), " tensors for a group of ", size());
  }
  const TensorState& first = inputs_[0];
  for (int peer = 1; peer < size(); ++peer) {
    const TensorState& other = inputs_[peer];
    if (!same_wrapper(other, first)) {
      return invalid("the list mixes ", detail::describe(first), " and ", detail::describe(other));
    }
    if (other.dtype != first.dtype) {
      return invalid("the list mixes ", first.dtype, " and ", other.dtype);
    }
  }
  return absl::OkStatus();
}

std::string TensorOp::describe_any_shape() const {
  if (!inputs_.shapes_known() || inputs_.size() == 0) return "any shape";
  const TensorState& like = inputs_[0];
  return text("any shape", describe_wrapper(like), like.device.is_cpu() ? "" : " on a GPU");
}

void TensorOp::begin_results() {
  if (many_results_ != nullptr && !*many_results_) many_results_->emplace().reserve(inputs_.size());
}

absl::Status TensorOp::add_result(Dims shape, DType dtype, const TensorState* like) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor result, Tensor::meta(shape, dtype, device_));
  add_result(std::move(result), like != nullptr || !wrapped_ ? like : &inputs_[0]);
  return absl::OkStatus();
}

[[gnu::flatten]] void TensorOp::add_result(Tensor result, const TensorState* like) {
  if (wrapped_) attach_wrapper(result, like->wrapper);
  if (notes_ != nullptr) notes_->add_result(state_of(result));
  if (one_result_ != nullptr) {
    *one_result_ = std::move(result);
  } else {
    if (!*many_results_) begin_results();
    (*many_results_)->push_back(std::move(result));
  }
}

absl::Span<Tensor> TensorOp::results() {
  if (one_result_ != nullptr) return {&**one_result_, 1};
  return absl::MakeSpan(**many_results_);
}

DimVector TensorOp::shape_to_cut(const TensorState& input) const {
  return input.shape.empty() && !cuts_input(collective_.pattern) ? DimVector{1} : input.shape;
}

void TensorOp::begin_uneven(Transfer& transfer) const {
  collective_.begin(transfer, inputs_[0].dtype);
  transfer.device = device_;
  transfer.uneven = true;
}

View TensorOp::whole_input(const TensorState& input) const {
  View view = whole_view(input);
  if (collective_.divides()) {
    view.convert({input.dtype, input.dtype, Conversion::Share::kQuotient, size()});
  }
  return view;
}

int64_t TensorOp::reserve(Transfer& transfer, size_t index) {
  return transfer.reserve(state_of(results()[index]).nbytes());
}

[[gnu::flatten]] void TensorOp::deliver(Transfer& transfer) {
  if (!transfer.result) return;
  const absl::Span<Tensor> all = results();
  std::byte* data = transfer.result_data;
  if (all.size() == 1) return attach_storage(all[0], std::move(transfer.result), data);
  const auto is_due = [&](const Tensor& result) {
    return state_of(result).dtype == transfer.dtype;
  };
  transfer.result->add_references(std::ranges::count_if(all, is_due));
  for (Tensor& result : all) {
    if (!is_due(result)) continue;
    attach_storage(result, Ref<Memory>::adopt(transfer.result.get()), data);
    data += state_of(result).nbytes();
  }
}

}  // namespace funcol::detail
