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

ShardExtent DTensor::shard() const { return *layout_.shard(*mesh_.coordinate()); }

absl::StatusOr<ShardExtent> DTensor::shard_of(int rank) const {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> coordinate, mesh_.coordinate_of(rank));
  return layout_.shard(coordinate);
}

absl::StatusOr<DTensor> DTensor::transpose(int first, int second) const {
  FUNCOL_ASSIGN_OR_RETURN(Tensor turned, local_.transpose(first, second));
  first += first < 0 ? turned.ndim() : 0;
  second += second < 0 ? turned.ndim() : 0;
  std::vector<int64_t> lengths(shape().begin(), shape().end());
  std::swap(lengths[first], lengths[second]);
  std::vector<Placement> placed(placements().begin(), placements().end());
  for (Placement& placement : placed) {
    if (!placement.is_shard() || (placement.dim() != first && placement.dim() != second)) continue;
    placement = detail::with_dim(placement, first + second - placement.dim());
  }
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout, Layout::create(mesh_, placed, lengths));
  return DTensor(std::move(turned), mesh_, layout);
}

absl::StatusOr<DTensor> DTensorOperand::wait_on(Stream stream) const {
  if (source_) FUNCOL_RETURN_IF_ERROR(source_->wait_on(stream).status());
  if (tensor_.ok()) tensor_->use_on(stream);
  return tensor_;
}

DTensorOperand::DTensorOperand(const Future<DTensor>& future) {
  const Work& work = FutureAccess::work(future);
  const auto* state = static_cast<const FutureState<DTensor>*>(WorkAccess::completion(work).get());
  if (state == nullptr || !state->origin()) {
    const absl::Status outcome = detail::wait_to_pass_on(work);
    tensor_ = outcome.ok() ? absl::StatusOr<DTensor>(*state->value) : outcome;
    // The future holds the error, so that nothing is printed before the call has passed it on.
    if (!outcome.ok()) source_ = Future<Tensor>(outcome);
    return;
  }
  tensor_ = *state->value;
  source_ =
      FutureAccess::make<Tensor>(WorkAccess::make(state->origin(), WorkAccess::keep_alive(work)));
}

Future<DTensor> detail::DTensorAccess::when_filled(const Future<Tensor>& local,
                                                   const DeviceMesh& mesh, const Layout& layout,
                                                   DType dtype) {
  const Work& work = FutureAccess::work(local);
  const Tensor* piece =
      shaped_value(static_cast<const FutureState<Tensor>*>(WorkAccess::completion(work).get()));
  auto state = std::make_unique<FutureState<DTensor>>();
  state->value = make(piece != nullptr ? *piece : *Tensor::meta({0}, dtype), mesh, layout);
  state->shapes_known = true;
  return FutureAccess::make<DTensor>(present(work, std::move(state)));
}

std::string to_string(const DTensor& tensor) {
  return detail::text("DTensor(", tensor.layout(), ", local ", tensor.to_local(), ")");
}

std::ostream& operator<<(std::ostream& out, const DTensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace funcol
