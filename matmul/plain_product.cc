#include <absl/functional/function_ref.h>

#include <algorithm>
#include <climits>
#include <cstddef>

#include "base/lists.h"
#include "base/status.h"
#include "funcol/detail/derived_result.h"
#include "funcol/matmul.h"
#include "gemm.h"

namespace funcol {
namespace detail {
namespace {

// OpenBLAS has no 16-bit products that run everywhere.
DType working_dtype(const Tensor& tensor) {
  return tensor.device().is_cpu() && element_size(tensor.dtype()) == 2 ? DType::kFloat32
                                                                       : tensor.dtype();
}

// Makes `matrix` a copy if a BLAS could not follow its strides.
absl::StatusOr<Gemm::Matrix> as_blas_matrix(Tensor& matrix) {
  for (const int inner : {1, 0}) {
    const int64_t length = matrix.shape()[inner];
    const int64_t stride = matrix.shape()[1 - inner] == 1 ? length : matrix.strides()[1 - inner];
    if ((length == 1 || matrix.strides()[inner] == 1) && stride >= length && stride <= INT_MAX) {
      return Gemm::Matrix{matrix.data(), inner == 0, static_cast<int>(stride)};
    }
  }
  FUNCOL_ASSIGN_OR_RETURN(matrix, matrix.clone());
  return Gemm::Matrix{matrix.data(), false, static_cast<int>(matrix.shape()[1])};
}

// Leaves `out` alone if the product has no terms.
absl::Status multiply_into(void* out, bool adds, const TensorOrError& left,
                           const TensorOrError& right, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor a, left);
  FUNCOL_ASSIGN_OR_RETURN(Tensor b, right);
  if (a.numel() == 0 || b.numel() == 0) return absl::OkStatus();
  if (std::max({a.shape()[0], a.shape()[1], b.shape()[1]}) > INT_MAX) {
    return invalid("a BLAS takes no length over ", INT_MAX);
  }
  const auto m = static_cast<int>(a.shape()[0]);
  const auto n = static_cast<int>(b.shape()[1]);
  const auto k = static_cast<int>(a.shape()[1]);
  FUNCOL_ASSIGN_OR_RETURN(const Gemm::Matrix first, as_blas_matrix(a));
  FUNCOL_ASSIGN_OR_RETURN(const Gemm::Matrix second, as_blas_matrix(b));
  const Gemm gemm{a.dtype(), m, n, k, first, second, out, adds};
  if (!a.device().is_cpu()) return run_on_gpu(gemm, a.device(), stream);
  run_on_host(gemm);
  return absl::OkStatus();
}

// Lends the tensor's row-major storage to `function`, on any device.
absl::Status fill(Tensor& tensor, absl::FunctionRef<absl::Status(void* out)> function) {
  if (tensor.device().is_cpu()) {
    return tensor.write_bytes([&](absl::Span<std::byte> bytes) { return function(bytes.data()); });
  }
  FUNCOL_ASSIGN_OR_RETURN(void* out, tensor.mutable_data());
  return function(out);
}

// `right` is a matrix for each group of rows, or one matrix whose rows are in groups.
absl::Status multiply_groups(void* out, const Tensor& left, const Tensor& right, Dims bounds,
                             Stream stream) {
  const int64_t row_bytes = right.shape().back() * element_size(left.dtype());
  const auto row = [&](int64_t index) { return static_cast<std::byte*>(out) + index * row_bytes; };
  for (int64_t group = 0; group + 1 < std::ssize(bounds); ++group) {
    const int64_t from = bounds[group];
    const int64_t to = bounds[group + 1];
    FUNCOL_RETURN_IF_ERROR(right.ndim() == 3
                               ? multiply_into(row(from), false, left.slice(0, from, to),
                                               right.select(0, group), stream)
                               : multiply_into(row(group * left.shape()[0]), false,
                                               left.slice(1, from, to), right.slice(0, from, to),
                                               stream));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ready_to_multiply(const Tensor& tensor, Stream stream) {
  if (tensor.is_meta()) return invalid("a meta tensor has no data to multiply");
  tensor.use_on(stream);
  return tensor.unwrapped().to(working_dtype(tensor));
}

absl::StatusOr<Tensor> ones_like(const Tensor& like, Dims shape, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor one, Tensor::from_values<float>({1}, {}));
  FUNCOL_ASSIGN_OR_RETURN(one, one.to(like.dtype()));
  FUNCOL_ASSIGN_OR_RETURN(one, one.to(like.device(), stream));
  return one.expand(shape);
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> shape_of_result(const Product& product) {
  const Dims left = product.left.values.shape();
  const Dims right = product.right.values.shape();
  const std::vector<int64_t>& bounds = product.bounds;
  const bool groups_rows = right.size() == 3;
  if (left.size() != 2 || (right.size() != 2 && !groups_rows) ||
      left[1] != right[right.size() - 2]) {
    return invalid("cannot multiply ", bracketed(left), " by ", bracketed(right));
  }
  if (bounds.empty() && !groups_rows) return std::vector{left[0], right[1]};
  const int64_t groups = std::ssize(bounds) - 1;
  if (bounds.empty() || (groups_rows && groups != right[0]) || !std::ranges::is_sorted(bounds) ||
      bounds.front() < 0 || bounds.back() > left[groups_rows ? 0 : 1]) {
    return invalid("the bounds ", bracketed(bounds), " do not fit ", bracketed(left), " times ",
                   bracketed(right));
  }
  return groups_rows ? std::vector{left[0], right[2]} : std::vector{groups, left[0], right[1]};
}

absl::Status add_into(Tensor& sum, const Tensor& addend, Stream stream) {
  const DType dtype = sum.dtype();
  FUNCOL_ASSIGN_OR_RETURN(sum, ready_to_multiply(sum, stream));
  if (sum.is_borrowed()) {
    FUNCOL_ASSIGN_OR_RETURN(sum, sum.clone());
  }
  FUNCOL_ASSIGN_OR_RETURN(Tensor terms, ready_to_multiply(addend, stream));
  // As a product with ones, so that a GPU needs no kernel for it.
  const bool is_row = terms.ndim() < 2 || terms.shape()[0] == 1;
  FUNCOL_ASSIGN_OR_RETURN(terms, terms.expand({is_row ? 1 : sum.shape()[0], sum.shape()[1]}));
  const TensorOrError left =
      is_row ? ones_like(sum, {sum.shape()[0], 1}, stream) : terms.reshape({sum.numel(), 1});
  const TensorOrError right = is_row ? TensorOrError(terms) : ones_like(sum, {1, 1}, stream);
  FUNCOL_RETURN_IF_ERROR(
      fill(sum, [&](void* out) { return multiply_into(out, true, left, right, stream); }));
  FUNCOL_RETURN_IF_ERROR(derive_result(sum, terms));
  FUNCOL_ASSIGN_OR_RETURN(sum, sum.to(dtype));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> sum_along(const Tensor& matrix, int dim, Stream stream) {
  const int64_t length = matrix.shape()[dim];
  FUNCOL_ASSIGN_OR_RETURN(
      const Tensor ones, ones_like(matrix, {dim == 0 ? 1 : length, dim == 0 ? length : 1}, stream));
  return plain_product({.left = {dim == 0 ? ones : matrix},
                        .right = {dim == 0 ? matrix : ones},
                        .dtype = matrix.dtype(),
                        .stream = stream});
}

}  // namespace detail

absl::StatusOr<Tensor> plain_product(const Product& product) {
  using namespace detail;
  const Tensor& given = product.left.values;
  const Stream stream = product.stream;
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, shape_of_result(product));
  if (!is_multipliable(given.dtype()) || product.right.values.dtype() != given.dtype() ||
      product.right.values.device() != given.device()) {
    return invalid("cannot multiply ", given.dtype(), " on ", given.device(), " by ",
                   product.right.values.dtype(), " on ", product.right.values.device());
  }
  FUNCOL_ASSIGN_OR_RETURN(const Tensor left, ready_to_multiply(given, stream));
  FUNCOL_ASSIGN_OR_RETURN(const Tensor right, ready_to_multiply(product.right.values, stream));

  const std::vector<int64_t>& bounds = product.bounds;
  const bool writes_all = bounds.empty() && left.numel() > 0;
  FUNCOL_ASSIGN_OR_RETURN(Tensor result, (writes_all ? Tensor::empty : Tensor::zeros)(
                                             shape, left.dtype(), {left.device(), stream}));
  FUNCOL_RETURN_IF_ERROR(fill(result, [&](void* out) {
    return bounds.empty() ? multiply_into(out, false, left, right, stream)
                          : multiply_groups(out, left, right, bounds, stream);
  }));
  FUNCOL_RETURN_IF_ERROR(derive_result(result, left));
  FUNCOL_RETURN_IF_ERROR(derive_result(result, right));
  return result.to(product.dtype);
}

}  // namespace funcol
