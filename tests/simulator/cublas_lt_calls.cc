// cuBLASLt's float8 product, with the limits that its documentation gives for compute capability 9.
// Odd-numbered devices have none, as older GPUs do not.
#include <cublasLt.h>

#include <cstring>

#include "blas.h"

namespace funcol::simulator {
namespace {

struct LtProduct {
  int32_t turn_a = CUBLAS_OP_N;
  uint64_t scales[2] = {};
};

template <class Contents, class Opaque>
Contents contents_of(const Opaque* opaque) {
  Contents contents;
  std::memcpy(static_cast<void*>(&contents), opaque, sizeof contents);
  return contents;
}

template <class Contents, class Opaque>
cublasStatus_t put(Opaque* opaque, const Contents& contents) {
  static_assert(sizeof contents <= sizeof *opaque);
  std::memcpy(opaque, &contents, sizeof contents);
  return CUBLAS_STATUS_SUCCESS;
}

StoredMatrix matrix_at(const void* data, cublasLtMatrixLayout_t layout) {
  auto matrix = contents_of<StoredMatrix>(layout);
  matrix.address = reinterpret_cast<uint64_t>(data);
  return matrix;
}

bool is_supported(cublasLtHandle_t handle, const BlasProduct& product) {
  const auto& [a, ta, b, tb, out, alpha, scales] = product;
  uint64_t bits = scales[0] | scales[1];
  for (const StoredMatrix& matrix : {a, b, out}) bits |= matrix.address | matrix.offset(0, 1);
  return reinterpret_cast<BlasHandle*>(handle)->device % 2 == 0 && ta && bits % 16 == 0 &&
         a.element() == 1 && b.element() == 1 &&
         (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3) &&
         (out.element() == 2 || out.type == CUDA_R_32F) && a.rows == b.rows &&
         a.columns == out.rows && b.columns == out.columns;
}

BlasProduct product_of(cublasLtMatmulDesc_t description, const StoredMatrix& a,
                       const StoredMatrix& b, const StoredMatrix& out, float alpha) {
  const auto told = contents_of<LtProduct>(description);
  return {a, told.turn_a == CUBLAS_OP_T, b, false, out, alpha, {told.scales[0], told.scales[1]}};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t stride) {
  return put(layout, StoredMatrix{0, type, static_cast<int>(rows), static_cast<int>(columns),
                                  static_cast<int>(stride)});
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t description, size_t /*size*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  return put(description, LtProduct{});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  auto told = contents_of<LtProduct>(description);
  const auto set = [&](auto& field) {
    if (size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&field, value, size);
    return put(description, told);
  };
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return set(told.turn_a);
  if (attribute == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return set(told.scales[0]);
  if (attribute == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return set(told.scales[1]);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

// The simulator has one algorithm, so preferences change nothing.
cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t /*wishes*/,
                                                     size_t /*size*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t /*wishes*/,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* /*value*/, size_t size) {
  const size_t wanted = attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4;
  return size == wanted ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t /*wishes*/, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t* /*results*/, int* found) {
  const BlasProduct product = product_of(description, matrix_at(nullptr, a), matrix_at(nullptr, b),
                                         matrix_at(nullptr, d), 1);
  *found = is_supported(handle, product) ? 1 : 0;
  return *found > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* /*c*/, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* /*workspace*/,
                              size_t /*workspace_bytes*/, cudaStream_t stream) {
  const BlasProduct product =
      product_of(description, matrix_at(a, a_layout), matrix_at(b, b_layout),
                 matrix_at(d, d_layout), *static_cast<const float*>(alpha));
  if (!is_supported(handle, product) || *static_cast<const float*>(beta) != 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return enqueue_product(__func__, *reinterpret_cast<BlasHandle*>(handle), stream, product);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
