#include "quantization.h"

#include <utility>
#include <vector>

#include "base/status.h"
#include "funcol/collectives.h"
#include "funcol/detail/derived_result.h"
#include "local_pass.h"

namespace funcol::detail {
namespace {

absl::StatusOr<Tensor> ready_to_encode(const TensorOrError& values, Stream stream) {
  FUNCOL_RETURN_IF_ERROR(values.status());
  const bool is_half = values->dtype() == DType::kFloat16 || values->dtype() == DType::kBFloat16;
  return ready_for_pass(*values, is_half ? values->dtype() : DType::kFloat32, stream);
}

// As one int32, whose largest over ranks is also the largest magnitude's.
absl::StatusOr<Tensor> largest_magnitude(const TensorOrError& values, Stream stream) {
  FUNCOL_RETURN_IF_ERROR(values.status());
  FUNCOL_ASSIGN_OR_RETURN(Tensor largest,
                          Tensor::zeros({1}, DType::kInt32, {values->device(), stream}));
  FUNCOL_RETURN_IF_ERROR(write_from(largest, {*values}, [&](std::byte* out) {
    const FindLargest pass{bytes_of(*values), values->dtype(), values->numel(),
                           reinterpret_cast<int32_t*>(out)};
    return run_pass(pass, *values, stream);
  }));
  return largest;
}

}  // namespace

absl::StatusOr<Scaled> encode(const TensorOrError& values, DType format,
                              const std::optional<ProcessGroup>& peers,
                              const ProductOptions& options, SourceLocation where) {
  const Stream stream = options.stream;
  const TensorOrError floats = ready_to_encode(values, stream);
  TensorOrError largest = largest_magnitude(floats, stream);
  if (peers) {
    largest = all_reduce(largest, ReduceOp::kMax, *peers,
                         {.timeout = options.timeout, .stream = stream}, where)
                  .wait_on(stream);
  }
  FUNCOL_RETURN_IF_ERROR(floats.status());
  FUNCOL_RETURN_IF_ERROR(largest.status());

  FUNCOL_ASSIGN_OR_RETURN(Tensor scale,
                          Tensor::empty({2}, DType::kFloat32, {floats->device(), stream}));
  FUNCOL_ASSIGN_OR_RETURN(void* stored, scale.mutable_data());
  FUNCOL_RETURN_IF_ERROR(derive_result(scale, *largest));
  const auto write = [&](std::byte* codes) {
    const Encode pass{.values = bytes_of(*floats),
                      .dtype = floats->dtype(),
                      .count = floats->numel(),
                      .largest = static_cast<const int32_t*>(largest->data()),
                      .format = format,
                      .codes = codes,
                      .scale = static_cast<StoredScale*>(stored)};
    return run_pass(pass, *floats, stream);
  };
  FUNCOL_ASSIGN_OR_RETURN(Tensor codes,
                          make_from({*floats, *largest}, floats->shape(), format, stream, write));
  return Scaled{.values = std::move(codes), .stored = std::move(scale)};
}

absl::StatusOr<Tensor> encode_blocks(const Tensor& values, bool round_scale_up, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor floats, ready_to_encode(values, stream));
  std::vector<int64_t> shape(floats.shape().begin(), floats.shape().end());
  shape.back() /= kBlockLength;
  shape.push_back(kBlockBytes);
  return make_from({floats}, shape, kMxfp8Blocks, stream, [&](std::byte* out) {
    const EncodeBlocks pass{bytes_of(floats), floats.dtype(), floats.numel(), round_scale_up, out};
    return run_pass(pass, floats, stream);
  });
}

absl::StatusOr<Tensor> decode(const Tensor& codes, DType dtype, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor dense, ready_for_pass(codes, codes.dtype(), stream));
  std::vector<int64_t> shape(dense.shape().begin(), dense.shape().end());
  int64_t count = dense.numel();
  if (dense.dtype() == kMxfp8Blocks) {
    shape.pop_back();
    shape.back() *= kBlockLength;
    count = count / kBlockBytes * kBlockLength;
  }
  return make_from({dense}, shape, dtype, stream, [&](std::byte* out) {
    return run_pass(Decode{bytes_of(dense), dense.dtype(), count, out, dtype}, dense, stream);
  });
}

absl::Status unscale(Tensor& sums, const Scaled& left, const Scaled& right, Stream stream) {
  const Tensor none;
  return write_from(sums, {left.stored.value_or(none), right.stored.value_or(none)},
                    [&](std::byte* out) {
                      const Unscale pass{reinterpret_cast<float*>(out),
                                         sums.numel(),
                                         double{left.known} * right.known,
                                         {left.stored_scale(), right.stored_scale()}};
                      return run_pass(pass, sums, stream);
                    });
}

}  // namespace funcol::detail
