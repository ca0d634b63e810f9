// cuBLAS stores columns, so each call asks for the transposed product: its A is our right side.
#include "base/status.h"
#include "gpu/cublas_api.h"
#include "gpu/gpu.h"

namespace funcol::detail::gpu {
namespace {

// What cuBLASLt is told of a float8 product.
struct Float8Description {
  absl::Status describe(const CublasApi& api, const Float8Gemm& float8) {
    const Gemm& gemm = float8.gemm;
    absl::Status status;
    const auto check = [&](cublasStatus_t result) {
      status.Update(check_cublas(result, "describing a float8 product"));
    };
    const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, DType dtype, int64_t rows,
                             int64_t columns) {
      check(api.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, cuda_type_of(dtype), rows,
                                                  columns, rows));
    };
    lay_out(right, gemm.right.dtype, gemm.k, gemm.n);
    lay_out(left, gemm.left.dtype, gemm.k, gemm.m);
    lay_out(out, gemm.out_dtype, gemm.n, gemm.m);

    check(api.cublasLtMatmulDescInit_internal(&product, sizeof product, CUBLAS_COMPUTE_32F,
                                              CUDA_R_32F));
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
      check(api.cublasLtMatmulDescSetAttribute(&product, attribute,
                                               static_cast<const void*>(&value), sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    const auto [of_left, of_right] = float8.stored_scales;
    if (of_right != nullptr)
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, static_cast<const void*>(of_right));
    if (of_left != nullptr)
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, static_cast<const void*>(of_left));

    check(api.cublasLtMatmulPreferenceInit_internal(&wishes, sizeof wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(api.cublasLtMatmulPreferenceSetAttribute(&wishes, attribute, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(float8.workspace_bytes));
    // Partial sums are never rounded to a 16-bit result.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    // Views are aligned to no more than this.
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t{16});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t{16});
    return status;
  }

  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t right;
  cublasLtMatrixLayoutOpaque_t left;
  cublasLtMatrixLayoutOpaque_t out;
  cublasLtMatmulPreferenceOpaque_t wishes;
};

}  // namespace

absl::Status multiply(const Gemm& gemm, Device device, Stream stream) {
  return with_cublas(device, [&](const CublasApi& api, cublasHandle_t handle) {
    FUNCOL_RETURN_IF_ERROR(
        check_cublas(api.cublasSetStream_v2(handle, static_cast<cudaStream_t>(stream.native())),
                     "cublasSetStream"));
    const bool wide = gemm.out_dtype == DType::kFloat64;
    constexpr float kFloats[] = {0, 1};
    constexpr double kDoubles[] = {0, 1};
    const auto scalar = [&](int value) {
      return wide ? static_cast<const void*>(&kDoubles[value]) : &kFloats[value];
    };
    const auto operation = [](const Matrices& side) {
      return side.by_columns() ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    const Matrices& a = gemm.right;
    const Matrices& b = gemm.left;
    const cudaDataType type = cuda_type_of(a.dtype);
    return check_cublas(
        api.cublasGemmStridedBatchedEx(
            handle, operation(a), operation(b), gemm.n, gemm.m, gemm.k, scalar(1), a.data, type,
            a.leading_stride(), a.batch_stride, b.data, type, b.leading_stride(), b.batch_stride,
            scalar(0), gemm.out, cuda_type_of(gemm.out_dtype), gemm.n, gemm.m * gemm.n,
            gemm.batches, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
  });
}

absl::StatusOr<bool> multiply(const Float8Gemm& float8, Device device, Stream stream) {
  bool supported = false;
  const absl::Status status = with_cublas(device, [&](const CublasApi& api, cublasHandle_t handle) {
    // A handle of cuBLAS contains one of cuBLASLt, and is documented to serve as one.
    auto* const light = reinterpret_cast<cublasLtHandle_t>(handle);
    Float8Description told{};
    FUNCOL_RETURN_IF_ERROR(told.describe(api, float8));
    cublasLtMatmulHeuristicResult_t chosen{};
    int found = 0;
    const cublasStatus_t searched =
        api.cublasLtMatmulAlgoGetHeuristic(light, &told.product, &told.right, &told.left, &told.out,
                                           &told.out, &told.wishes, 1, &chosen, &found);
    if (searched == CUBLAS_STATUS_NOT_SUPPORTED || searched == CUBLAS_STATUS_ARCH_MISMATCH)
      return absl::OkStatus();
    FUNCOL_RETURN_IF_ERROR(check_cublas(searched, "cublasLtMatmulAlgoGetHeuristic"));
    supported = found > 0;
    if (!supported) return absl::OkStatus();
    const float alpha = 1 / float8.known_scale;
    const float beta = 0;
    const Gemm& gemm = float8.gemm;
    return check_cublas(
        api.cublasLtMatmul(light, &told.product, &alpha, gemm.right.data, &told.right,
                           gemm.left.data, &told.left, &beta, gemm.out, &told.out, gemm.out,
                           &told.out, &chosen.algo, float8.workspace, float8.workspace_bytes,
                           static_cast<cudaStream_t>(stream.native())),
        "cublasLtMatmul");
  });
  if (!status.ok()) return status;
  return supported;
}

}  // namespace funcol::detail::gpu
