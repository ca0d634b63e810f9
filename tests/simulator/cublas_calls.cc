// The only cuBLAS product that funcol calls, written from its documentation.
#include <cuda_fp8.h>

#include <algorithm>
#include <cstring>
#include <list>

#include "base/half.h"
#include "blas.h"

namespace funcol::simulator {
namespace {

double load_element(const StoredMatrix& matrix, const unsigned char* bytes, int row, int column) {
  const auto read = [&](auto value) {
    std::memcpy(static_cast<void*>(&value), bytes + matrix.offset(row, column), sizeof(value));
    return value;
  };
  if (matrix.type == CUDA_R_8F_E4M3) return static_cast<float>(read(__nv_fp8_e4m3{}));
  if (matrix.type == CUDA_R_8F_E5M2) return static_cast<float>(read(__nv_fp8_e5m2{}));
  if (matrix.type == CUDA_R_16F) return detail::widen_float16(read(uint16_t{}));
  if (matrix.type == CUDA_R_16BF) return detail::widen_bfloat16(read(uint16_t{}));
  return matrix.type == CUDA_R_32F ? read(float{}) : read(double{});
}

void store_element(const StoredMatrix& matrix, unsigned char* bytes, int row, int column,
                   double exact) {
  const auto write = [&](auto value) {
    std::memcpy(bytes + matrix.offset(row, column), &value, sizeof(value));
  };
  if (matrix.type == CUDA_R_16F) return write(detail::narrow_float16(static_cast<float>(exact)));
  if (matrix.type == CUDA_R_16BF) return write(detail::narrow_bfloat16(static_cast<float>(exact)));
  return matrix.type == CUDA_R_32F ? write(static_cast<float>(exact)) : write(exact);
}

void run_product(const BlasProduct& product, const Op& op) {
  const auto& [left, ta, right, tb, out, alpha, scales] = product;
  double scale = alpha;
  for (const uint64_t address : scales) {
    float value = 1;
    if (address != 0)
      std::memcpy(&value, touch(op, {address, sizeof value}, Use::kRead), sizeof value);
    scale *= value;
  }
  const unsigned char* x = touch(op, left.span(), Use::kRead);
  const unsigned char* y = touch(op, right.span(), Use::kRead);
  unsigned char* z = touch(op, out.span(), Use::kWrite);
  for (int at = 0; at < out.rows * out.columns; ++at) {
    const int row = at % out.rows;
    const int column = at / out.rows;
    double sum = 0;
    for (int inner = 0; inner < (ta ? left.rows : left.columns); ++inner) {
      sum += load_element(left, x, ta ? inner : row, ta ? row : inner) *
             load_element(right, y, tb ? column : inner, tb ? inner : column);
    }
    store_element(out, z, row, column, scale * sum);
  }
}

template <class Body>
cublasStatus_t cublas_call(const char* name, const Body& body) {
  return cuda_call(name, body) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                               : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace

size_t StoredMatrix::element() const {
  if (type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2) return 1;
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

cublasStatus_t enqueue_product(const char* call, const BlasHandle& handle, CUstream stream,
                               const BlasProduct& product) {
  return cublas_call(call, [&] {
    if (handle.device != current_device()) refuse(Rule::kMemory, "the handle is another device's");
    for (const StoredMatrix& matrix : {product.left, product.right, product.out}) {
      allocation_of(matrix.span(), handle.device);
    }
    enqueue(current_stream_of(stream),
            simple_work([product](const Op& op) { run_product(product, op); }));
  });
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  return cublas_call(__func__, [&] {
    static auto& handles = *new std::list<BlasHandle>;
    *handle = reinterpret_cast<cublasHandle_t>(
        &handles.emplace_back(BlasHandle{current_device(), nullptr}));
  });
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  reinterpret_cast<BlasHandle*>(handle)->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

// The simulator never rounds partial sums, so the mode changes nothing.
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t /*mode*/) {
  return handle != nullptr ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_step, const void* b,
    cudaDataType b_type, int ldb, long long b_step, const void* beta, void* c, cudaDataType c_type,
    int ldc, long long c_step, int batches, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  const bool ta = turn_a != CUBLAS_OP_N;
  const bool tb = turn_b != CUBLAS_OP_N;
  StoredMatrix left{reinterpret_cast<uint64_t>(a), a_type, ta ? k : m, ta ? m : k, lda};
  StoredMatrix right{reinterpret_cast<uint64_t>(b), b_type, tb ? n : k, tb ? k : n, ldb};
  StoredMatrix out{reinterpret_cast<uint64_t>(c), c_type, m, n, ldc};
  if (std::min({m, n, k, batches}) < 1 || lda < left.rows || ldb < right.rows || ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool wide = compute == CUBLAS_COMPUTE_64F;
  const auto scalar = [&](const void* value) -> double {
    return wide ? *static_cast<const double*>(value) : *static_cast<const float*>(value);
  };
  const bool fits_out = c_type == a_type || (left.element() == 2 && c_type == CUDA_R_32F);
  if (a_type != b_type || left.element() == 1 || !fits_out || wide != (a_type == CUDA_R_64F) ||
      scalar(beta) != 0) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const BlasHandle& own = *reinterpret_cast<BlasHandle*>(handle);
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (int batch = 0; batch < batches && status == CUBLAS_STATUS_SUCCESS; ++batch) {
    status = enqueue_product(__func__, own, own.stream, {left, ta, right, tb, out, scalar(alpha)});
    left.address += a_step * left.element();
    right.address += b_step * right.element();
    out.address += c_step * out.element();
  }
  return status;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
