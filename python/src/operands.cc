#include "operands.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include <iterator>

#include "funcol/torch/conversion.h"
#include "heap.h"

namespace funcol::python {
namespace {

// A collective is no step of autograd's, and may write any tensor.
using Unrecorded = at::AutoDispatchBelowADInplaceOrView;

void check_dense(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.defined(), "funcol: a tensor is undefined");
  TORCH_CHECK_VALUE(tensor.is_cpu(), "funcol: the backend takes CPU tensors, and one is on ",
                    tensor.device(), "; for GPUs use \"cpu:funcol,cuda:nccl\"");
  TORCH_CHECK_VALUE(
      tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
      "funcol: this call takes dense tensors, and one is sparse, nested or quantized");
}

void check_writable(const at::Tensor& tensor) {
  check_dense(tensor);
  TORCH_CHECK_VALUE(
      at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
      "funcol: an output is expanded, so its elements share memory; clone() it first");
}

// Whether the tensor's memory holds its values in order, at an address that funcol takes.
bool is_usable_as_buffer(const at::Tensor& tensor) {
  if (!tensor.is_contiguous() || tensor.is_neg() || tensor.is_conj() || tensor._is_zerotensor()) {
    return false;
  }
  const size_t alignment = tensor.itemsize() / (tensor.is_complex() ? 2 : 1);
  return address_of(tensor.const_data_ptr()) % alignment == 0;
}

at::Tensor dense_copy(const at::Tensor& tensor, bool with_values) {
  const Unrecorded guard;
  at::Tensor dense = empty_in_heap(tensor.sizes(), tensor);
  if (with_values) dense.copy_(tensor);
  return dense;
}

}  // namespace

void check_reducible(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(libtorch::detail::dtype_of(tensor).ok(), "funcol: ", tensor.scalar_type(),
                    " can be moved but not reduced");
}

ConstBuffer Operands::input(const at::Tensor& tensor, uintptr_t in_place_at) {
  check_dense(tensor);
  const bool usable =
      !copies_inputs_ && is_usable_as_buffer(tensor) &&
      (address_of(tensor.const_data_ptr()) == in_place_at || !overlaps_output(tensor));
  return hold(usable ? tensor : dense_copy(tensor, /*with_values=*/true));
}

Buffer Operands::add_output(const at::Tensor& tensor, bool is_read) {
  check_writable(tensor);
  if (!is_usable_as_buffer(tensor) || overlaps_output(tensor)) {
    return hold(staged_.emplace_back(tensor.variable_data(), dense_copy(tensor, is_read)).second);
  }
  // Asking for a pointer to write through ends any sharing that is copy-on-write.
  const uintptr_t start = address_of(tensor.mutable_data_ptr());
  if (tensor.numel() > 0) outputs_[start] = start + tensor.nbytes();
  return hold(tensor);
}

Buffer Operands::flattened(const std::vector<at::Tensor>& tensors) {
  if (tensors.size() == 1) return in_place(tensors[0]);
  int64_t count = 0;
  for (const at::Tensor& tensor : tensors) {
    check_writable(tensor);
    count += tensor.numel();
  }
  const Unrecorded guard;
  const at::Tensor flat = empty_in_heap({count}, tensors[0]);
  for (int64_t start = 0; const at::Tensor& tensor : tensors) {
    const at::Tensor part = flat.narrow(0, start, tensor.numel()).view(tensor.sizes());
    staged_.emplace_back(tensor.variable_data(), part.copy_(tensor));
    start += tensor.numel();
  }
  return hold(flat);
}

Work Operands::with_results(Work work) {
  if (staged_.empty()) return work;
  return work.then([self = shared_from_this()](const absl::Status& outcome) {
    if (!outcome.ok()) return outcome;
    const Unrecorded guard;
    for (const auto& [output, stand_in] : self->staged_) output.copy_(stand_in);
    return outcome;
  });
}

bool Operands::overlaps_output(const at::Tensor& tensor) const {
  if (tensor.numel() == 0) return false;
  const uintptr_t start = address_of(tensor.const_data_ptr());
  const auto after = outputs_.lower_bound(start + tensor.nbytes());
  return after != outputs_.begin() && std::prev(after)->second > start;
}

Buffer Operands::hold(const at::Tensor& dense) {
  TORCH_CHECK_VALUE(
      dense.numel() == 0 ||
          dense.storage_offset() * dense.itemsize() + dense.nbytes() <= dense.storage().nbytes(),
      "funcol: a tensor's storage has been freed or shrunk");
  storages_.push_back(dense.storage());
  void* data = const_cast<void*>(dense.const_data_ptr());
  const absl::StatusOr<DType> dtype = libtorch::detail::dtype_of(dense);
  if (dtype.ok()) return {data, dense.numel(), *dtype};
  return {data, static_cast<int64_t>(dense.nbytes()), DType::kUInt8};
}

}  // namespace funcol::python
