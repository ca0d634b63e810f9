#include "unused.h"

#include <vector>

#include "base/status.h"

namespace funcol::detail {

absl::StatusOr<Tensor> zero_unused(const Tensor& tensor, absl::FunctionRef<bool(int64_t)> used,
                                   Stream stream) {
  const int64_t length = tensor.shape()[0];
  std::vector<Tensor> runs;
  for (int64_t from = 0, to = 0; from < length; from = to) {
    const bool kept = used(from);
    while (to < length && used(to) == kept) ++to;
    if (kept && to - from == length) return tensor;
    FUNCOL_ASSIGN_OR_RETURN(Tensor run, tensor.slice(0, from, to));
    if (!kept) {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor zero,
                              Tensor::zeros({}, tensor.dtype(), {tensor.device(), stream}));
      FUNCOL_ASSIGN_OR_RETURN(run, zero.wrapped(tensor.wrapper()).expand(run.shape()));
    }
    runs.push_back(std::move(run));
  }
  return runs.empty() ? tensor : concatenate(runs, 0, stream);
}

}  // namespace funcol::detail
