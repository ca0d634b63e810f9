// The only cuBLAS product that funcol calls, written from its documentation: matrices are
// column-major, and a handle belongs to the device on which it was made.
#include <cublas_v2.h>

#include <algorithm>
#include <cstring>
#include <list>

#include "base/half.h"
#include "device_memory.h"
#include "driver.h"

namespace funcol::simulator {
namespace {

struct BlasHandle {
  int device;
  CUstream stream;
};

// A matrix as stored, before any transpose.
struct StoredMatrix {
  size_t element() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  size_t offset(int row, int column) const {
    return (row + size_t{1} * column * stride) * element();
  }
  Span span() const { return {address, offset(rows, columns - 1)}; }

  double load(const unsigned char* bytes, int row, int column) const {
    const auto read = [&](auto value) {
      std::memcpy(&value, bytes + offset(row, column), sizeof(value));
      return value;
    };
    if (type == CUDA_R_16F) return detail::widen_float16(read(uint16_t{}));
    if (type == CUDA_R_16BF) return detail::widen_bfloat16(read(uint16_t{}));
    return type == CUDA_R_32F ? read(float{}) : read(double{});
  }
  void store(unsigned char* bytes, int row, int column, double exact) const {
    const auto write = [&](auto value) {
      std::memcpy(bytes + offset(row, column), &value, sizeof(value));
    };
    if (type == CUDA_R_16F) return write(detail::narrow_float16(static_cast<float>(exact)));
    if (type == CUDA_R_16BF) return write(detail::narrow_bfloat16(static_cast<float>(exact)));
    return type == CUDA_R_32F ? write(static_cast<float>(exact)) : write(exact);
  }

  uint64_t address;
  cudaDataType type;
  int rows;
  int columns;
  int stride;
};

template <class Body>
cublasStatus_t cublas_call(const char* name, const Body& body) {
  return cuda_call(name, body) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                               : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace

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

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t turn_a,
                            cublasOperation_t turn_b, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t /*algorithm*/) {
  const bool ta = turn_a != CUBLAS_OP_N;
  const bool tb = turn_b != CUBLAS_OP_N;
  const StoredMatrix left{reinterpret_cast<uint64_t>(a), a_type, ta ? k : m, ta ? m : k, lda};
  const StoredMatrix right{reinterpret_cast<uint64_t>(b), b_type, tb ? n : k, tb ? k : n, ldb};
  const StoredMatrix out{reinterpret_cast<uint64_t>(c), c_type, m, n, ldc};
  if (std::min({m, n, k}) < 1 || lda < left.rows || ldb < right.rows || ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool wide = compute == CUBLAS_COMPUTE_64F;
  if (a_type != b_type || a_type != c_type || wide != (a_type == CUDA_R_64F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const auto scalar = [&](const void* value) -> double {
    return wide ? *static_cast<const double*>(value) : *static_cast<const float*>(value);
  };
  const auto multiply = [=, scale = scalar(alpha), kept = scalar(beta)](const Op& op) {
    const unsigned char* x = touch(op, left.span(), Use::kRead);
    const unsigned char* y = touch(op, right.span(), Use::kRead);
    unsigned char* z = touch(op, out.span(), Use::kWrite);
    for (int at = 0; at < m * n; ++at) {
      const int row = at % m;
      const int column = at / m;
      double sum = 0;
      for (int inner = 0; inner < k; ++inner) {
        sum += left.load(x, ta ? inner : row, ta ? row : inner) *
               right.load(y, tb ? column : inner, tb ? inner : column);
      }
      out.store(z, row, column, scale * sum + (kept == 0 ? 0 : kept * out.load(z, row, column)));
    }
  };
  return cublas_call(__func__, [&] {
    const BlasHandle& own = *reinterpret_cast<BlasHandle*>(handle);
    if (own.device != current_device()) refuse(Rule::kMemory, "the handle is another device's");
    for (const StoredMatrix& matrix : {left, right, out}) allocation_of(matrix.span(), own.device);
    enqueue(current_stream_of(own.stream), simple_work(multiply));
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
