#include <algorithm>
#include <array>
#include <utility>

#include "base/arithmetic.h"
#include "base/checks.h"
#include "base/lists.h"
#include "base/status.h"
#include "funcol/tensor.h"
#include "tensor/tensor_state.h"

namespace funcol {
namespace {

using detail::bracketed;
using detail::DimVector;
using detail::invalid;
using detail::normalize_dim;

// A tensor's layout, to be changed and made into a view.
struct ViewLayout {
  explicit ViewLayout(const Tensor& tensor)
      : base(detail::state_of(tensor)),
        dtype(base.dtype),
        shape(base.shape),
        strides(base.strides) {}

  absl::StatusOr<Tensor> view() const {
    FUNCOL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::meta(shape, dtype, base.device));
    detail::set_strides(tensor, strides);
    detail::attach_wrapper(tensor, base.wrapper);
    const bool has_elements = base.memory && tensor.numel() > 0;
    detail::attach_storage(tensor, base.memory,
                           base.data + (has_elements ? offset * element_size(base.dtype) : 0));
    return tensor;
  }

  // Counts the last dim and the strides in elements of `wanted`.
  absl::Status change_dtype(DType wanted) {
    const int64_t from = element_size(dtype);
    const int64_t to = element_size(wanted);
    dtype = wanted;
    if (from == to) return absl::OkStatus();
    if (shape.empty()) return invalid("a 0-d tensor has no dim whose length could change");
    // A tensor with no elements has row-major strides, and so has any dim of length 1.
    if (strides.back() != 1) return invalid("its last dim has stride ", strides.back(), ", not 1");
    if (shape.back() * from % to != 0) {
      return invalid("the length of its last dim is not a multiple of ", to / from);
    }
    shape.back() = shape.back() * from / to;
    if (base.numel == 0) return absl::OkStatus();
    for (size_t dim = 0; dim + 1 < shape.size(); ++dim) {
      if (shape[dim] > 1 && strides[dim] * from % to != 0) {
        return invalid("the stride of dim ", dim, ", ", strides[dim], ", is not a multiple of ",
                       to / from);
      }
      strides[dim] = strides[dim] * from / to;
    }
    const int64_t start = base.memory ? base.data - base.memory->data() : 0;
    if (to > from && start % to != 0) {
      return invalid("it starts ", start, " bytes into its storage, which is not a multiple of ",
                     to, "; clone() it first");
    }
    return absl::OkStatus();
  }

  const detail::TensorState& base;
  DType dtype;
  DimVector shape;
  DimVector strides;
  int64_t offset = 0;
};

}  // namespace

absl::StatusOr<Tensor> Tensor::narrow(int dim, int64_t start, int64_t length) const {
  int64_t stop = 0;
  if (__builtin_add_overflow(start, length, &stop)) return invalid("start + length overflows");
  return slice(dim, start, stop);
}

absl::StatusOr<Tensor> Tensor::slice(int dim, int64_t start, int64_t stop, int64_t step) const {
  FUNCOL_ASSIGN_OR_RETURN(dim, normalize_dim(dim, ndim()));
  if (start < 0 || start > stop || stop > shape()[dim]) {
    return invalid("[", start, ", ", stop, ") is not a range of dim ", dim, " of the shape ",
                   bracketed(shape()));
  }
  if (step < 1) return invalid("the step, ", step, ", is not positive");
  ViewLayout layout(*this);
  layout.offset = start * layout.strides[dim];
  layout.shape[dim] = detail::divide_up(stop - start, step);
  if (layout.shape[dim] > 1) layout.strides[dim] *= step;
  return layout.view();
}

absl::StatusOr<Tensor> Tensor::select(int dim, int64_t index) const {
  FUNCOL_ASSIGN_OR_RETURN(dim, normalize_dim(dim, ndim()));
  if (index < 0 || index >= shape()[dim]) {
    return invalid(index, " is not an index of dim ", dim, " of the shape ", bracketed(shape()));
  }
  ViewLayout layout(*this);
  layout.offset = index * layout.strides[dim];
  layout.shape.erase(layout.shape.begin() + dim);
  layout.strides.erase(layout.strides.begin() + dim);
  return layout.view();
}

absl::StatusOr<Tensor> Tensor::unsqueeze(int dim) const {
  FUNCOL_ASSIGN_OR_RETURN(dim, normalize_dim(dim, ndim() + 1));
  ViewLayout layout(*this);
  layout.shape.insert(layout.shape.begin() + dim, 1);
  layout.strides.insert(layout.strides.begin() + dim, 0);
  return layout.view();
}

absl::StatusOr<Tensor> Tensor::transpose(int first, int second) const {
  FUNCOL_ASSIGN_OR_RETURN(first, normalize_dim(first, ndim()));
  FUNCOL_ASSIGN_OR_RETURN(second, normalize_dim(second, ndim()));
  ViewLayout layout(*this);
  std::swap(layout.shape[first], layout.shape[second]);
  std::swap(layout.strides[first], layout.strides[second]);
  return layout.view();
}

absl::StatusOr<Tensor> Tensor::permute(absl::Span<const int> dims) const {
  const auto refuse = [&] {
    return invalid(bracketed(dims), " does not name each of ", ndim(), " dims once");
  };
  if (dims.size() != shape().size()) return refuse();
  ViewLayout layout(*this);
  std::array<bool, kMaxDims> named{};
  for (size_t place = 0; place < dims.size(); ++place) {
    FUNCOL_ASSIGN_OR_RETURN(const int dim, normalize_dim(dims[place], ndim()));
    if (std::exchange(named[dim], true)) return refuse();
    layout.shape[place] = shape()[dim];
    layout.strides[place] = strides()[dim];
  }
  return layout.view();
}

absl::StatusOr<Tensor> Tensor::expand(Dims shape) const {
  const auto refuse = [&] {
    return invalid("cannot expand ", bracketed(this->shape()), " to ", bracketed(shape));
  };
  if (shape.size() < this->shape().size()) return refuse();
  const size_t added = shape.size() - ndim();
  ViewLayout layout(*this);
  layout.shape.insert(layout.shape.begin(), added, 1);
  layout.strides.insert(layout.strides.begin(), added, 0);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == layout.shape[dim] || (shape[dim] == -1 && dim >= added)) continue;
    if (layout.shape[dim] != 1 || shape[dim] < 0) return refuse();
    layout.shape[dim] = shape[dim];
    layout.strides[dim] = 0;
  }
  return layout.view();
}

absl::StatusOr<Tensor> Tensor::reshape(Dims shape) const {
  DimVector lengths(shape.begin(), shape.end());
  if (const auto open = std::find(lengths.begin(), lengths.end(), -1); open != lengths.end()) {
    *open = 1;
    FUNCOL_ASSIGN_OR_RETURN(const Tensor rest, meta(lengths, dtype()));
    if (rest.numel() == 0) return invalid("the -1 in ", bracketed(shape), " could be any length");
    *open = numel() / rest.numel();
  }
  FUNCOL_ASSIGN_OR_RETURN(Tensor reshaped, meta(lengths, dtype(), device()));
  if (reshaped.numel() != numel()) {
    return invalid("cannot reshape ", bracketed(this->shape()), " to ", bracketed(shape));
  }
  FUNCOL_ASSIGN_OR_RETURN(const Tensor dense, contiguous());
  detail::attach_storage(reshaped, detail::state_of(dense).memory, detail::state_of(dense).data);
  detail::attach_wrapper(reshaped, wrapper());
  return reshaped;
}

absl::StatusOr<Tensor> Tensor::view(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  FUNCOL_RETURN_IF_ERROR(detail::check_dtype(dtype));
  ViewLayout layout(*this);
  absl::Status status = layout.change_dtype(dtype);
  if (status.ok() && !is_meta() && numel() > 0) status = detail::check_pointer(data(), dtype);
  if (status.ok()) return layout.view();
  return detail::with_context(
      status,
      detail::text("cannot view ", detail::describe(this->dtype(), shape()), " as ", dtype));
}

Tensor Tensor::wrapped(std::shared_ptr<const Wrapper> wrapper) const {
  if (wrapper == this->wrapper()) return *this;
  Tensor view = *ViewLayout(*this).view();
  view.state_->wrapper = std::move(wrapper);
  return view;
}

}  // namespace funcol
