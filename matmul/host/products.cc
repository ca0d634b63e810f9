// Chooses how the host makes a product.
#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/status.h"
#include "funcol/tensor.h"
#include "host/host.h"
#include "host/libraries.h"
#include "host/loops.h"
#include "host/parallel.h"

namespace funcol::detail::host {
namespace {

void multiply_few_rows(const Gemm& gemm) {
  // Threads share the columns of all matrices.
  parallel_for(gemm.batches * gemm.n, gemm.m * gemm.k, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t column = begin % gemm.n;
      Gemm part = gemm.batch(begin / gemm.n);
      part.n = std::min(gemm.n - column, end - begin);
      part.right = part.right.from(0, column);
      part.out += column * sizeof(float);
      runnable_loops()[0]->multiply_few_rows(part, gemm.n);
      begin += part.n;
    }
  });
}

// The first `columns` of `right`, as `dtype` in `panel`, stored in the same direction.
Matrices widen_panel(const Matrices& right, int64_t rows, int64_t columns, DType dtype,
                     std::byte* panel) {
  const bool by_columns = right.by_columns();
  const int64_t length = by_columns ? rows : columns;
  parallel_for(by_columns ? columns : rows, length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const std::byte* from = (by_columns ? right.from(0, line) : right.from(line, 0)).data;
      std::byte* to = panel + line * length * element_size(dtype);
      runnable_loops()[0]->decode({from, right.dtype, length, to, dtype}, right.row_stride);
    }
  });
  return by_columns ? Matrices{panel, dtype, 1, rows} : Matrices{panel, dtype, columns, 1};
}

// The library has no product with this right side, so it gets a few columns at a time, widened
// into memory that stays in the cache.
absl::Status multiply_by_panels(const Gemm& gemm) {
  constexpr int64_t kPanelBytesForThread = 512 << 10;
  // With fewer, the library would spend its time reading the left side again.
  constexpr int64_t kLeastColumns = 256;
  const DType dtype = gemm.left.dtype;
  const int64_t fitting = thread_count() * kPanelBytesForThread / (gemm.k * element_size(dtype));
  const int64_t width = std::min(gemm.n, round_up(std::max(fitting, kLeastColumns), 64));
  FUNCOL_ASSIGN_OR_RETURN(Tensor panel, Tensor::empty({width, gemm.k}, dtype));
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<std::byte> widened, panel.mutable_bytes());
  // The library's fastest code writes only whole rows.
  FUNCOL_ASSIGN_OR_RETURN(Tensor sums, Tensor::empty({gemm.m, width}, DType::kFloat32));
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<std::byte> summed, sums.mutable_bytes());

  for (int64_t batch = 0; batch < gemm.batches; ++batch) {
    const Gemm whole = gemm.batch(batch);
    for (int64_t column = 0; column < gemm.n; column += width) {
      Gemm part = whole;
      part.n = std::min(width, gemm.n - column);
      part.right = widen_panel(whole.right.from(0, column), gemm.k, part.n, dtype, widened.data());
      part.out = summed.data();
      FUNCOL_RETURN_IF_ERROR(multiply_in_library(part));
      parallel_for(gemm.m, part.n, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          std::memcpy(whole.out + (row * gemm.n + column) * sizeof(float),
                      part.out + row * part.n * sizeof(float), part.n * sizeof(float));
        }
      });
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status multiply(const Gemm& gemm) {
  keep_forked_children_to_one_thread();
  if (gemm.m <= kFewRows && gemm.left.dtype == DType::kFloat32 && !gemm.left.by_columns()) {
    multiply_few_rows(gemm);
    return absl::OkStatus();
  }
  return gemm.right.dtype == gemm.left.dtype ? multiply_in_library(gemm) : multiply_by_panels(gemm);
}

}  // namespace funcol::detail::host
