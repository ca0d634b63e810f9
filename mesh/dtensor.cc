#include "funcol/mesh/dtensor.h"

#include <memory>
#include <ostream>

#include "access.h"
#include "base/status.h"
#include "layout_state.h"

namespace funcol {

using detail::FutureAccess;
using detail::FutureState;
using detail::WorkAccess;

namespace {

template <class T>
const FutureState<T>* state_of_future(const Future<T>& future) {
  return static_cast<const FutureState<T>*>(
      WorkAccess::completion(FutureAccess::work(future)).get());
}

// For a future from `when_filled`, the future of its pieces, of type Local. Empty for any other.
template <class Local, class T>
std::optional<Future<Local>> pieces_of(const Future<T>& future) {
  const FutureState<T>* state = state_of_future(future);
  if (state == nullptr || !state->origin()) return std::nullopt;
  return FutureAccess::make<Local>(
      WorkAccess::make(state->origin(), WorkAccess::keep_alive(FutureAccess::work(future))));
}

// A future of `value`, which shares the tensors that `pieces` fills in.
template <class T, class Local>
Future<T> presented(const Future<Local>& pieces, T value) {
  auto state = std::make_unique<FutureState<T>>();
  state->value = std::move(value);
  state->shapes_known = true;
  return FutureAccess::make<T>(present(FutureAccess::work(pieces), std::move(state)));
}

}  // namespace

ShardExtent DTensor::shard() const {
  if (mesh_.contains_this_rank()) return *layout_.shard(*mesh_.coordinate());
  const std::vector<int64_t> zeros(local_.ndim());
  return {zeros, zeros};
}

absl::StatusOr<ShardExtent> DTensor::shard_of(int rank) const {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> coordinate, mesh_.coordinate_of(rank));
  return layout_.shard(coordinate);
}

absl::StatusOr<DTensor> DTensor::transpose(int first, int second) const {
  FUNCOL_ASSIGN_OR_RETURN(first, detail::normalize_dim(first, static_cast<int>(shape().size())));
  FUNCOL_ASSIGN_OR_RETURN(second, detail::normalize_dim(second, static_cast<int>(shape().size())));
  FUNCOL_ASSIGN_OR_RETURN(Tensor turned, local_.transpose(first, second));
  std::vector<int64_t> lengths(shape().begin(), shape().end());
  std::swap(lengths[first], lengths[second]);
  std::vector<Placement> placed(placements().begin(), placements().end());
  for (Placement& placement : placed) {
    if (!placement.is_shard() || (placement.dim() != first && placement.dim() != second)) continue;
    placement = placement.with_dim(first + second - placement.dim());
  }
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout, Layout::create(mesh_, placed, lengths));
  return DTensor(std::move(turned), mesh_, layout);
}

absl::StatusOr<DTensor> DTensorOperand::wait_on(Stream stream) const {
  if (source_) FUNCOL_RETURN_IF_ERROR(source_->wait_on(stream).status());
  if (tensor_.ok()) tensor_->use_on(stream);
  return tensor_;
}

DTensorOperand::DTensorOperand(const Future<DTensor>& future) : source_(pieces_of<Tensor>(future)) {
  const absl::Status outcome =
      source_ ? absl::OkStatus() : detail::wait_to_pass_on(FutureAccess::work(future));
  tensor_ = outcome.ok() ? absl::StatusOr<DTensor>(*state_of_future(future)->value) : outcome;
  // The future holds the error, so that nothing is printed before the call has passed it on.
  if (!outcome.ok()) source_ = Future<Tensor>(outcome);
}

DTensorOperandList::DTensorOperandList(const Future<std::vector<DTensor>>& future)
    : source_(pieces_of<std::vector<Tensor>>(future)) {
  const absl::Status outcome =
      source_ ? absl::OkStatus() : detail::wait_to_pass_on(FutureAccess::work(future));
  if (outcome.ok()) {
    const std::vector<DTensor>& tensors = *state_of_future(future)->value;
    operands_.assign(tensors.begin(), tensors.end());
  } else {
    operands_.emplace_back(Future<DTensor>(outcome));
  }
}

absl::StatusOr<std::vector<DTensor>> DTensorOperandList::wait_on(Stream stream) const {
  if (source_) FUNCOL_RETURN_IF_ERROR(source_->wait_on(stream).status());
  std::vector<DTensor> tensors(tensors_.begin(), tensors_.end());
  detail::use_on(tensors, stream);
  tensors.reserve(operands_.size());
  for (const DTensorOperand& operand : operands_) {
    FUNCOL_ASSIGN_OR_RETURN(DTensor tensor, operand.wait_on(stream));
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

namespace detail {

OperandList DTensorAccess::locals(const DTensorOperandList& list) {
  if (list.source_) return *list.source_;
  std::vector<Operand> locals;
  locals.reserve(size(list));
  for (const DTensor& tensor : list.tensors_) locals.emplace_back(tensor.to_local());
  for (const DTensorOperand& operand : list.operands_) locals.push_back(local(operand));
  return locals;
}

absl::Status DTensorAccess::first_error(const DTensorOperandList& list) {
  for (const DTensorOperand& operand : list.operands_)
    FUNCOL_RETURN_IF_ERROR(operand.tensor_.status());
  return absl::OkStatus();
}

DTensor DTensorAccess::outside(const DeviceMesh& mesh, const Layout& layout, DType dtype,
                               Device device) {
  // With no bytes, the storage needs no GPU, whichever device the piece is on.
  Tensor piece = *Tensor::meta(outside_shape(layout), dtype, device);
  Ref<Memory> memory = *allocate_memory(0);
  std::byte* data = memory->data();
  attach_storage(piece, std::move(memory), data);
  return make(std::move(piece), mesh, layout);
}

Future<DTensor> DTensorAccess::when_filled(const Future<Tensor>& local, const DeviceMesh& mesh,
                                           const Layout& layout, DType dtype) {
  const Tensor* piece = shaped_value(state_of_future(local));
  return presented(local,
                   make(piece != nullptr ? *piece : *Tensor::meta({0}, dtype), mesh, layout));
}

Future<std::vector<DTensor>> DTensorAccess::when_filled(const Future<std::vector<Tensor>>& locals,
                                                        std::vector<DTensor> results) {
  if (const std::vector<Tensor>* pieces = shaped_value(state_of_future(locals))) {
    for (size_t index = 0; index < results.size(); ++index)
      results[index].local_ = (*pieces)[index];
  }
  return presented(locals, std::move(results));
}

}  // namespace detail

std::string to_string(const DTensor& tensor) {
  return detail::text("DTensor(", tensor.layout(), ", local ", tensor.to_local(), ")");
}

std::ostream& operator<<(std::ostream& out, const DTensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace funcol
