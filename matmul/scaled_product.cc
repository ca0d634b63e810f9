#include "scaled_product.h"

#include <cmath>
#include <optional>

#include "base/status.h"
#include "local_pass.h"
#include "local_product.h"

namespace funcol::detail {
namespace {

bool suits_float8_hardware(const Scaled& left, const Scaled& right, Dims bounds, DType dtype) {
  // cuBLASLt needs every row to start at a multiple of 16 bytes.
  const auto is_aligned = [](int64_t length) { return length > 0 && length % 16 == 0; };
  return !left.values.device().is_cpu() && is_float8(left.values.dtype()) &&
         is_float8(right.values.dtype()) && bounds.empty() && dtype != DType::kFloat64 &&
         left.values.numel() > 0 && is_aligned(right.values.shape()[0]) &&
         is_aligned(right.values.shape()[1]) && std::isnormal(1 / (left.known * right.known));
}

// Empty if the device has no such product.
absl::StatusOr<std::optional<Tensor>> multiply_in_float8(const Scaled& left, const Scaled& right,
                                                         DType dtype, Stream stream) {
  // Each product in a graph keeps its own, so this is far less than cuBLAS could use.
  constexpr int64_t kWorkspaceBytes = 1 << 20;
  FUNCOL_ASSIGN_OR_RETURN(const Tensor rows,
                          ready_for_pass(left.values, left.values.dtype(), stream));
  FUNCOL_ASSIGN_OR_RETURN(Tensor columns, right.values.transpose(0, 1));
  FUNCOL_ASSIGN_OR_RETURN(columns, ready_for_pass(columns, columns.dtype(), stream));
  const Device device = rows.device();
  FUNCOL_ASSIGN_OR_RETURN(Tensor workspace,
                          Tensor::empty({kWorkspaceBytes}, DType::kUInt8, {device, stream}));
  FUNCOL_ASSIGN_OR_RETURN(void* scratch, workspace.mutable_data());

  const int64_t m = rows.shape()[0];
  const int64_t n = columns.shape()[0];
  const int64_t k = rows.shape()[1];
  bool done = false;
  const auto write = [&](std::byte* out) {
    const Gemm gemm{1,
                    m,
                    n,
                    k,
                    {bytes_of(rows), rows.dtype(), k, 1},
                    {bytes_of(columns), columns.dtype(), 1, k},
                    out,
                    dtype};
    const gpu::Float8Gemm float8{gemm,
                                 left.known * right.known,
                                 {left.stored_scale(), right.stored_scale()},
                                 static_cast<std::byte*>(scratch),
                                 kWorkspaceBytes};
    FUNCOL_ASSIGN_OR_RETURN(done, gpu::multiply(float8, device, stream));
    return absl::OkStatus();
  };
  FUNCOL_ASSIGN_OR_RETURN(Tensor result, make_from({rows, columns}, {m, n}, dtype, stream, write));
  return done ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace

absl::StatusOr<Tensor> multiply_scaled(const Scaled& left, const Scaled& right, Dims bounds,
                                       DType dtype, Stream stream) {
  if (suits_float8_hardware(left, right, bounds, dtype)) {
    FUNCOL_ASSIGN_OR_RETURN(std::optional<Tensor> result,
                            multiply_in_float8(left, right, dtype, stream));
    if (result) return *std::move(result);
  }
  const bool has_scale = is_float8(left.values.dtype()) || is_float8(right.values.dtype());
  if (!has_scale) return multiply_stored(left.values, right.values, bounds, dtype, stream);
  FUNCOL_ASSIGN_OR_RETURN(
      Tensor sums, multiply_stored(left.values, right.values, bounds, DType::kFloat32, stream));
  FUNCOL_RETURN_IF_ERROR(unscale(sums, left, right, stream));
  return sums.to(dtype);
}

}  // namespace funcol::detail
