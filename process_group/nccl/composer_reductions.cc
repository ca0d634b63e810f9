// Reductions on a GPU: NCCL's where its arithmetic is funcol's, and otherwise our fold kernel.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/dtype_dispatch.h"
#include "base/status.h"
#include "nccl/composer.h"
#include "nccl/gpu.h"
#include "nccl/native_types.h"

namespace funcol::detail::nccl {
namespace {

// Up to this total size of all ranks' terms, each receiving rank folds the whole result, which
// saves a round. Above it each rank folds a share, so that no rank holds a copy from every rank.
constexpr int64_t kLargestGatheredFold = 256 << 10;
constexpr int64_t kShareAlignment = kWidestAccess;

// NCCL wraps the sum of an integer average, drops NaN in min and max, and rounds 16-bit floats at
// each step. The rounding is accepted for a sum of bfloat16, which has float32's range.
bool nccl_is_default(DType dtype, ReduceOp op) {
  if (!is_floating_point(dtype)) return op != ReduceOp::kAvg;
  if (op == ReduceOp::kMin || op == ReduceOp::kMax || dtype == DType::kFloat16) return false;
  return dtype != DType::kBFloat16 || op != ReduceOp::kProduct;
}

bool nccl_reduces(const Transfer& transfer) {
  const DType dtype = folded_dtype(transfer.dtype, transfer.op);
  return !transfer.reproducible && native_type(dtype) && native_op(transfer.op) &&
         (transfer.native || nccl_is_default(dtype, transfer.op));
}

// NCCL's average first multiplies each term by a rounded 1/n, which is inexact unless n is a power
// of two. Even then, small terms underflow and large sums do not overflow as on the host.
bool divides_after_nccl(const Transfer& transfer, int ranks) {
  if (transfer.op != ReduceOp::kAvg || transfer.native) return false;
  return transfer.dtype != DType::kBFloat16 || !std::has_single_bit(static_cast<unsigned>(ranks));
}

}  // namespace

bool Composer::folds_as_one(const Transfer& transfer) const {
  return transfer.pattern == Pattern::kAllReduce && transfer.input.views().size() > 1 &&
         member_.size > 1 && !nccl_reduces(transfer);
}

// The results lie one after another, so the inputs are packed alike and reduced as one tensor.
absl::Status Composer::add_coalesced_fold(const Transfer& transfer) {
  const View& output = transfer.output.views().front();
  if (output.bytes == 0) return absl::OkStatus();
  std::byte* const packed = output.base + output.offset;
  pack_views(transfer.input.piece(0), packed);
  return reduce(transfer, packed, packed, output.bytes);
}

// NCCL has no reduce-scatter of unlike pieces, so each piece is reduced to its rank.
absl::Status Composer::add_uneven_reduction(const Transfer& transfer) {
  const View& result = transfer.output.views().front();
  int64_t total = 0;
  for (const View& view : transfer.input.views()) total += view.bytes;
  const int64_t longest_whole = std::max(2 * total, kLargestGatheredFold) / member_.size;
  for (int root = 0; root < member_.size; ++root) {
    const Piece piece = transfer.input.piece(root);
    const int64_t bytes = piece.bytes;
    if (bytes == 0) continue;
    FUNCOL_ASSIGN_OR_RETURN(const std::byte* input, flat_input(piece));
    std::byte* output = root == member_.rank ? result.base + result.offset : nullptr;
    if (transfer.native && nccl_reduces(transfer) && member_.size > 1) {
      reduce_in_nccl(transfer, Pattern::kReduce, root, input, output, bytes);
    } else if (bytes < longest_whole) {
      FUNCOL_RETURN_IF_ERROR(fold_at(transfer, root, input, output, bytes));
    } else {
      FUNCOL_RETURN_IF_ERROR(fold_in_shares(transfer, root, input, output, bytes));
    }
  }
  return absl::OkStatus();
}

// `bytes` is the length of one rank's result.
absl::Status Composer::reduce(const Transfer& transfer, const std::byte* input, std::byte* output,
                              int64_t bytes) {
  using enum Pattern;
  const Pattern pattern = transfer.pattern;
  if (member_.size == 1) {
    fold(transfer, input, 1, 0, output, bytes);
  } else if (nccl_reduces(transfer)) {
    reduce_in_nccl(transfer, pattern, transfer.root, input, output, bytes);
  } else if (pattern == kReduceScatter) {
    for (int root = 0; root < member_.size; ++root) {
      FUNCOL_RETURN_IF_ERROR(fold_at(transfer, root, input + root * bytes, output, bytes));
    }
  } else if (bytes > kLargestGatheredFold / member_.size) {
    return fold_in_shares(transfer, pattern == kReduce ? transfer.root : kNobody, input, output,
                          bytes);
  } else if (pattern == kReduce) {
    return fold_at(transfer, transfer.root, input, output, bytes);
  } else {
    FUNCOL_ASSIGN_OR_RETURN(std::byte * terms, scratch_(bytes * member_.size));
    first_.calls.push_back({kAllGather, member_.comm, input, terms, static_cast<size_t>(bytes)});
    fold(transfer, terms, member_.size, bytes, output, bytes);
  }
  return absl::OkStatus();
}

void Composer::reduce_in_nccl(const Transfer& transfer, Pattern pattern, int root,
                              const std::byte* input, std::byte* output, int64_t bytes) {
  const bool divides = divides_after_nccl(transfer, member_.size);
  const DType dtype = folded_dtype(transfer.dtype, transfer.op);
  first_.calls.push_back({pattern, member_.comm, input, output,
                          static_cast<size_t>(bytes / element_size(dtype)), root,
                          *native_type(dtype), divides ? ncclSum : *native_op(transfer.op)});
  if (divides && output != nullptr) fold(transfer, output, 1, 0, output, bytes);
}

// `root` collects every rank's term and folds the terms in rank order. Only `root` uses `output`.
absl::Status Composer::fold_at(const Transfer& transfer, int root, const std::byte* input,
                               std::byte* output, int64_t bytes) {
  if (root != member_.rank) {
    send(first_, input, bytes, root);
    return absl::OkStatus();
  }
  if (bytes == 0) return absl::OkStatus();
  const int64_t stride = round_up(bytes, kShareAlignment);
  FUNCOL_ASSIGN_OR_RETURN(std::byte * terms, scratch_(stride * member_.size));
  copy(input, terms + root * stride, bytes);
  for (int peer = 0; peer < member_.size; ++peer) {
    if (peer != root) recv(first_, terms + peer * stride, bytes, peer);
  }
  fold(transfer, terms, member_.size, stride, output, bytes);
  return absl::OkStatus();
}

// Each rank folds one share and sends it to `root`, or to all ranks if `root` is kNobody.
absl::Status Composer::fold_in_shares(const Transfer& transfer, int root, const std::byte* input,
                                      std::byte* output, int64_t bytes) {
  const int self = member_.rank;
  const int64_t share = round_up(divide_up(bytes, member_.size), kShareAlignment);
  const auto start = [&](int rank) { return std::min(rank * share, bytes); };
  const auto length = [&](int rank) { return start(rank + 1) - start(rank); };
  std::byte* folded = nullptr;
  if (output != nullptr) {
    folded = output + start(self);
  } else {
    FUNCOL_ASSIGN_OR_RETURN(folded, scratch_(share));
  }
  for (int rank = 0; rank < member_.size; ++rank) {
    FUNCOL_RETURN_IF_ERROR(fold_at(transfer, rank, input + start(rank), folded, length(rank)));
  }
  if (root == kNobody && share * member_.size == bytes) {
    second_.calls.push_back(
        {Pattern::kAllGather, member_.comm, folded, output, static_cast<size_t>(share)});
    return absl::OkStatus();
  }
  for (int peer = 0; peer < member_.size; ++peer) {
    if (peer == self) continue;
    if (root == kNobody || root == peer) send(second_, folded, length(self), peer);
    if (output != nullptr) recv(second_, output + start(peer), length(peer), peer);
  }
  return absl::OkStatus();
}

void Composer::fold(const Transfer& transfer, const std::byte* terms, int term_count,
                    int64_t term_stride, std::byte* output, int64_t bytes) {
  second_.kernels.emplace_back(FoldParameters{.terms = address(terms),
                                              .term_stride = term_stride,
                                              .out = address(output),
                                              .count = bytes / element_size(transfer.dtype),
                                              .term_count = term_count,
                                              .ranks = member_.size,
                                              .dtype = transfer.dtype,
                                              .op = transfer.op});
}

}  // namespace funcol::detail::nccl
