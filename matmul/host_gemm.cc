#include <cblas.h>

#include "gemm.h"

namespace funcol::detail {
namespace {

template <class Real, class Function>
void call_cblas(Function function, const Gemm& gemm) {
  const auto order_of = [](const Gemm::Matrix& matrix) {
    return matrix.transposed ? CblasTrans : CblasNoTrans;
  };
  function(CblasRowMajor, order_of(gemm.left), order_of(gemm.right), gemm.m, gemm.n, gemm.k, 1,
           static_cast<const Real*>(gemm.left.data), gemm.left.stride,
           static_cast<const Real*>(gemm.right.data), gemm.right.stride, gemm.adds ? 1 : 0,
           static_cast<Real*>(gemm.out), gemm.n);
}

}  // namespace

void run_on_host(const Gemm& gemm) {
  if (gemm.dtype == DType::kFloat64) return call_cblas<double>(cblas_dgemm, gemm);
  call_cblas<float>(cblas_sgemm, gemm);
}

}  // namespace funcol::detail
