#include "host/libraries.h"

#include <cblas.h>

#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "base/status.h"
#include "host/host.h"

namespace funcol::detail::host {
namespace {

void multiply_in_openblas(const Gemm& gemm) {
  const auto order_of = [](const Matrices& side) {
    return side.by_columns() ? CblasTrans : CblasNoTrans;
  };
  cblas_dgemm(CblasRowMajor, order_of(gemm.left), order_of(gemm.right), gemm.m, gemm.n, gemm.k, 1,
              reinterpret_cast<const double*>(gemm.left.data), gemm.left.leading_stride(),
              reinterpret_cast<const double*>(gemm.right.data), gemm.right.leading_stride(), 0,
              reinterpret_cast<double*>(gemm.out), gemm.n);
}

// The elements from a matrix's start to where another could begin.
int64_t extent_of(const Matrices& side, int64_t rows, int64_t columns) {
  return side.leading_stride() * (side.by_columns() ? columns : rows);
}

// oneDNN 3.7 gives wrong sums for a single row or column with gaps between its elements, so this
// copies such a side into `dense`.
Matrices without_gaps(const Matrices& side, int64_t batches, int64_t rows, int64_t columns,
                      std::vector<std::byte>& dense) {
  if (rows != 1 && columns != 1) return side;
  const int64_t length = rows * columns;
  const int64_t stride = rows == 1 ? side.column_stride : side.row_stride;
  if (length == 1 || stride == 1) return side;
  const int64_t bytes = element_size(side.dtype);
  dense.resize(batches * length * bytes);
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (int64_t index = 0; index < length; ++index) {
      std::memcpy(&dense[(batch * length + index) * bytes],
                  side.data + (batch * side.batch_stride + index * stride) * bytes, bytes);
    }
  }
  return {dense.data(), side.dtype, columns, 1, length};
}

void multiply_in_onednn(const Gemm& gemm) {
  // Never destroyed, since a thread may still multiply while the process exits.
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  const auto memory_of = [&](const Matrices& side, int64_t rows, int64_t columns) {
    using Type = dnnl::memory::data_type;
    const int64_t step = gemm.batches == 1 ? extent_of(side, rows, columns) : side.batch_stride;
    const dnnl::memory::desc layout({gemm.batches, rows, columns},
                                    side.dtype == DType::kFloat32 ? Type::f32 : Type::bf16,
                                    dnnl::memory::dims{step, side.row_stride, side.column_stride});
    return dnnl::memory(layout, engine, const_cast<std::byte*>(side.data));
  };
  std::vector<std::byte> left_copy;
  std::vector<std::byte> right_copy;
  const dnnl::memory left =
      memory_of(without_gaps(gemm.left, gemm.batches, gemm.m, gemm.k, left_copy), gemm.m, gemm.k);
  const dnnl::memory right =
      memory_of(without_gaps(gemm.right, gemm.batches, gemm.k, gemm.n, right_copy), gemm.k, gemm.n);
  const dnnl::memory out =
      memory_of({gemm.out, gemm.out_dtype, gemm.n, 1, gemm.m * gemm.n}, gemm.m, gemm.n);
  // oneDNN caches the code that it generates for these shapes.
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(engine, left.get_desc(), right.get_desc(),
                                          out.get_desc());
#else
  const dnnl::matmul::primitive_desc plan({left.get_desc(), right.get_desc(), out.get_desc()},
                                          engine);
#endif
  dnnl::stream stream(engine);
  dnnl::matmul(plan).execute(
      stream, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, out}});
  stream.wait();
}

}  // namespace

bool has_bfloat16_products() {
  static const auto instructions = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  // With AMX, oneDNN 2.6 gives wrong sums for some shapes, and an illegal instruction for others.
  return DNNL_VERSION_MAJOR >= 3 ? (instructions & kNeeded) == kNeeded : instructions == kNeeded;
}

absl::Status multiply_in_library(const Gemm& gemm) {
  const bool is_wide = gemm.left.dtype == DType::kFloat64;
  // oneDNN takes no batch whose matrices interleave.
  const bool takes_batch = !is_wide &&
                           gemm.left.batch_stride >= extent_of(gemm.left, gemm.m, gemm.k) &&
                           gemm.right.batch_stride >= extent_of(gemm.right, gemm.k, gemm.n);
  try {
    for (int64_t index = 0; index < (takes_batch ? 1 : gemm.batches); ++index) {
      (is_wide ? multiply_in_openblas : multiply_in_onednn)(takes_batch ? gemm : gemm.batch(index));
    }
  } catch (const dnnl::error& error) {
    return {error.status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
            text("oneDNN ", error.what(), ", with status ", error.status)};
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail::host
