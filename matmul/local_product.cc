#include "local_product.h"

#include <algorithm>
#include <climits>
#include <cstddef>

#include "base/arithmetic.h"
#include "base/lists.h"
#include "base/status.h"
#include "funcol/matmul.h"
#include "local_pass.h"
#include "mxfp8_layout.h"
#include "quantization.h"

namespace funcol {
namespace detail {
namespace {

bool holds_codes(const Tensor& side) { return !is_multipliable(side.dtype()); }

// The dim of a side's columns. Its rows are the one before.
int column_dim(const Tensor& side) { return side.ndim() - (side.dtype() == kMxfp8Blocks ? 2 : 1); }

// The dtype in which the left side is multiplied, and on a GPU the right side too.
DType working_dtype(const Tensor& left, const Tensor& right, int64_t rows_at_once) {
  const auto fits_bfloat16 = [](const Tensor& side) {
    return side.dtype() == DType::kBFloat16 || holds_codes(side);
  };
  const bool on_gpu = !left.device().is_cpu();
  if (fits_bfloat16(left) && fits_bfloat16(right) &&
      (on_gpu || (rows_at_once > host::kFewRows && host::has_bfloat16_products()))) {
    return DType::kBFloat16;
  }
  const bool is_native =
      left.dtype() == right.dtype() && (on_gpu || left.dtype() == DType::kFloat64);
  return is_native ? left.dtype() : DType::kFloat32;
}

// A copy is stored in the direction that the side is, so that it is made with no transposing.
absl::StatusOr<Tensor> converted(const Tensor& side, DType dtype, Stream stream) {
  if (side.dtype() == dtype) return side;
  const int columns = column_dim(side);
  const bool turns = side.dtype() == kMxfp8Blocks || side.strides()[columns] != 1;
  const int other = turns ? columns - 1 : columns;
  FUNCOL_ASSIGN_OR_RETURN(Tensor lines, side.transpose(columns, other));
  FUNCOL_ASSIGN_OR_RETURN(lines,
                          holds_codes(side) ? decode(lines, dtype, stream) : lines.to(dtype));
  return lines.transpose(columns, other);
}

// Makes `side` a copy if a BLAS could not follow its strides.
absl::StatusOr<Matrices> as_matrices(Tensor& side) {
  const int columns = column_dim(side);
  const Dims shape = side.shape().subspan(columns - 1, 2);
  const Dims strides = side.strides().subspan(columns - 1, 2);
  Matrices matrices{bytes_of(side), side.dtype(), strides[0], strides[1],
                    columns > 1 ? side.strides()[0] : 0};
  if (side.dtype() == kMxfp8Blocks) {
    if (side.strides().back() == 1) return matrices;
  } else if (matrices.batch_stride >= 0) {
    for (const int inner : {1, 0}) {
      const int64_t stride = shape[1 - inner] == 1 ? shape[inner] : strides[1 - inner];
      if ((shape[inner] != 1 && strides[inner] != 1) || stride < shape[inner] || stride > INT_MAX)
        continue;
      matrices.row_stride = inner == 1 ? stride : 1;
      matrices.column_stride = inner == 1 ? 1 : stride;
      return matrices;
    }
  }
  FUNCOL_ASSIGN_OR_RETURN(side, side.clone());
  return as_matrices(side);
}

// The calls that make a product with groups: one for each run of groups of the same size.
std::vector<Gemm> grouped_calls(const Gemm& whole, Dims bounds, bool groups_rows) {
  std::vector<Gemm> calls;
  const int64_t row_bytes = whole.n * element_size(whole.out_dtype);
  for (int64_t first = 0, end = 0; first + 1 < std::ssize(bounds); first = end) {
    const int64_t from = bounds[first];
    const int64_t size = bounds[first + 1] - from;
    while (end + 1 < std::ssize(bounds) && bounds[end + 1] - bounds[end] == size) ++end;
    if (size == 0) continue;
    Gemm& call = calls.emplace_back(whole);
    call.batches = end - first;
    if (groups_rows) {
      call.m = size;
      call.left = whole.left.from(from, 0);
      call.left.batch_stride = size * whole.left.row_stride;
      call.right = whole.right.from(0, 0, first);
      call.out += from * row_bytes;
    } else {
      call.k = size;
      call.left = whole.left.from(0, from);
      call.left.batch_stride = size * whole.left.column_stride;
      call.right = whole.right.from(from, 0);
      const int64_t rows = whole.right.dtype == kMxfp8Blocks ? size / kBlockLength : size;
      call.right.batch_stride = rows * whole.right.row_stride;
      call.out += first * whole.m * row_bytes;
    }
  }
  return calls;
}

absl::Status multiply_into(Tensor& result, Tensor left, Tensor right, Dims bounds, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(const Matrices first, as_matrices(left));
  FUNCOL_ASSIGN_OR_RETURN(const Matrices second, as_matrices(right));
  return write_from(result, {left, right}, [&](std::byte* out) {
    const auto run = [&](const Gemm& gemm) {
      return left.device().is_cpu() ? host::multiply(gemm)
                                    : gpu::multiply(gemm, left.device(), stream);
    };
    const Gemm whole{1,   left.shape()[0], result.shape().back(), left.shape()[1], first, second,
                     out, result.dtype()};
    if (bounds.empty()) return run(whole);
    for (const Gemm& call : grouped_calls(whole, bounds, result.ndim() == 2))
      FUNCOL_RETURN_IF_ERROR(run(call));
    return absl::OkStatus();
  });
}

std::vector<int64_t> result_shape(int64_t rows, Dims right, Dims bounds) {
  if (bounds.empty() || right.size() == 3) return {rows, right.back()};
  return {std::ssize(bounds) - 1, rows, right.back()};
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> shape_of_result(const Product& product) {
  const Dims left = product.left.values.shape();
  const bool in_blocks = blocking_of(product.right.values).has_value();
  const Dims right =
      product.right.values.shape().first(product.right.values.ndim() - (in_blocks ? 1 : 0));
  const std::vector<int64_t>& bounds = product.bounds;
  const bool groups_rows = right.size() == 3;
  if (left.size() != 2 || (right.size() != 2 && !groups_rows) ||
      divide_up(left[1], in_blocks ? kBlockLength : 1) != right[right.size() - 2]) {
    return invalid("cannot multiply ", bracketed(left), " by ", bracketed(right));
  }
  if (bounds.empty() && !groups_rows) return result_shape(left[0], right, bounds);
  if (bounds.empty() || (groups_rows && std::ssize(bounds) - 1 != right[0]) ||
      !std::ranges::is_sorted(bounds) || bounds.front() < 0 ||
      bounds.back() > left[groups_rows ? 0 : 1]) {
    return invalid("the bounds ", bracketed(bounds), " do not fit ", bracketed(left), " times ",
                   bracketed(right));
  }
  return result_shape(left[0], right, bounds);
}

absl::StatusOr<Tensor> multiply_stored(const Tensor& left, const Tensor& right, Dims bounds,
                                       DType dtype, Stream stream) {
  if (left.is_meta() || right.is_meta()) return invalid("a meta tensor has no data to multiply");
  const Dims right_shape = right.shape().first(column_dim(right) + 1);
  const std::vector<int64_t> shape = result_shape(left.shape()[0], right_shape, bounds);
  const TensorOptions place{left.device(), stream};
  if (left.numel() == 0 || right.numel() == 0) return Tensor::zeros(shape, dtype, place);
  if (std::max({left.shape()[0], left.shape()[1], shape.back()}) > INT_MAX) {
    return invalid("a BLAS takes no length over ", INT_MAX);
  }

  left.use_on(stream);
  right.use_on(stream);
  const int64_t matrices = right_shape.size() == 3 ? right_shape[0] : 1;
  const DType working = working_dtype(left, right, divide_up(left.shape()[0], matrices));
  FUNCOL_ASSIGN_OR_RETURN(Tensor first, converted(left.unwrapped(), working, stream));
  // The host reads any narrower right side as it is stored.
  const bool read_as_stored = left.device().is_cpu() && right.dtype() != DType::kFloat64;
  const DType stored = read_as_stored ? right.dtype() : working;
  FUNCOL_ASSIGN_OR_RETURN(Tensor second, converted(right.unwrapped(), stored, stream));

  const bool is_direct = working == DType::kFloat64 || (working == dtype && stored == dtype);
  const bool writes_all =
      bounds.empty() || (shape.size() == 2 && bounds.front() == 0 && bounds.back() == shape[0]);
  FUNCOL_ASSIGN_OR_RETURN(Tensor result, (writes_all ? Tensor::empty : Tensor::zeros)(
                                             shape, is_direct ? working : DType::kFloat32, place));
  FUNCOL_RETURN_IF_ERROR(
      multiply_into(result, std::move(first), std::move(second), bounds, stream));
  return result.to(dtype);
}

absl::Status add_into(Tensor& sum, const Tensor& addend, Stream stream) {
  if (sum.numel() == 0) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(sum, ready_for_pass(sum, sum.dtype(), stream));
  if (sum.is_borrowed()) {
    FUNCOL_ASSIGN_OR_RETURN(sum, sum.clone());
  }
  const bool is_row = addend.ndim() < 2 || addend.shape()[0] == 1;
  FUNCOL_ASSIGN_OR_RETURN(Tensor terms,
                          addend.expand({is_row ? 1 : sum.shape()[0], sum.shape()[1]}));
  FUNCOL_ASSIGN_OR_RETURN(terms, ready_for_pass(terms, sum.dtype(), stream));
  return write_from(sum, {terms}, [&](std::byte* out) {
    const AddBias pass{out, sum.dtype(), sum.numel() / terms.numel(), terms.numel(),
                       bytes_of(terms)};
    return run_pass(pass, sum, stream);
  });
}

absl::StatusOr<Tensor> sum_along(const Tensor& matrix, int dim, Stream stream) {
  const int64_t length = matrix.shape()[dim];
  FUNCOL_ASSIGN_OR_RETURN(Tensor ones, Tensor::empty({dim == 0 ? 1 : length, dim == 0 ? length : 1},
                                                     DType::kFloat32, {matrix.device(), stream}));
  FUNCOL_RETURN_IF_ERROR(write_from(ones, {}, [&](std::byte* out) {
    return run_pass(FillOnes{reinterpret_cast<float*>(out), length}, ones, stream);
  }));
  FUNCOL_ASSIGN_OR_RETURN(ones, ones.to(matrix.dtype()));
  return multiply_stored(dim == 0 ? ones : matrix, dim == 0 ? matrix : ones, {}, matrix.dtype(),
                         stream);
}

}  // namespace detail

absl::StatusOr<Tensor> plain_product(const Product& product) {
  using namespace detail;
  const Tensor& left = product.left.values;
  const Tensor& right = product.right.values;
  FUNCOL_RETURN_IF_ERROR(shape_of_result(product).status());
  if (!is_multipliable(left.dtype()) || !fits_input(right.dtype(), left.dtype()) ||
      right.device() != left.device()) {
    return invalid("cannot multiply ", left.dtype(), " on ", left.device(), " by ", right.dtype(),
                   " on ", right.device());
  }
  if (!is_multipliable(product.dtype)) return invalid("a product cannot be ", product.dtype);
  return multiply_stored(left, right, product.bounds, product.dtype, product.stream);
}

}  // namespace funcol
