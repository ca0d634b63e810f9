// The planner: from a collective's arguments to the Transfer that a backend runs. Calls on buffers,
// calls on tensors and inline calls all plan here, so the ranks agree whichever way each took.
// Small calls pass through the functions in this header, which are inline for that reason.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/call.h"
#include "base/checks.h"
#include "base/status.h"
#include "diagnostics/failure_cause.h"
#include "transport/transfer.h"

namespace funcol::detail {

// Row-major memory on one side of an even collective.
struct DenseArray {
  // Null for a result, which the backend allocates.
  std::byte* data = nullptr;
  // Null for a caller's buffer.
  Memory* memory = nullptr;
  int64_t offset = 0;
};

// How an even collective divides one operand. A side that the pattern cuts has `rows` rows, each
// with a part for every rank. A rank's piece is its part of all rows, or all of an uncut side.
struct EvenSplit {
  void add_to(Side& side, bool cut, const DenseArray& array) const {
    if (!cut) return side.add_run(array.data, array.offset, piece_bytes, array.memory);
    View view = View::contiguous(array.data, piece_bytes / rows);
    view.memory = array.memory;
    view.offset = array.offset;
    view.step = view.run;
    view.repeat(rows, ranks * view.run);
    side.add(std::move(view));
  }

  int64_t piece_bytes;
  int64_t rows;
  int ranks;
};

// The arguments of a collective, apart from its data.
struct Collective {
  bool cuts() const { return cuts_input(pattern) || cuts_output(pattern); }
  bool divides() const { return op == ReduceOp::kAvg && !reduces(pattern); }
  bool reads_input(int rank) const { return !only_root_sends(pattern) || rank == root; }
  bool writes_output(int rank) const { return !only_root_receives(pattern) || rank == root; }
  // `dim` counted from the start. A 0-d tensor counts as having one dim.
  int dim_among(int ndim) const { return dim < 0 ? dim + std::max(ndim, 1) : dim; }

  absl::Status check_root(int ranks) const {
    return has_root(pattern) ? check_rank("root", root, ranks) : absl::OkStatus();
  }
  absl::Status check_op(DType dtype) const {
    return reduces(pattern) || divides() ? check_reduction(dtype, op) : absl::OkStatus();
  }
  absl::Status check_op(const Call& call, DType dtype) const {
    return call.premultiplied ? check_premultiplied(dtype, op) : check_op(dtype);
  }
  // Such as ", sum, dim 0".
  std::string describe() const {
    const bool names_dim = cuts_input(pattern) != cuts_output(pattern);
    return describe_op() + (names_dim ? text(", dim ", dim) : "") + describe_root();
  }
  std::string describe_op() const { return reduces(pattern) || divides() ? text(", ", op) : ""; }
  std::string describe_root() const { return has_root(pattern) ? text(", root ", root) : ""; }

  // A call's fingerprint begins as `hash`, and takes in each operand through `add_operand`.
  Hash hash(const Call& call) const { return call.hash().add(op).add(root); }
  Hash add_operand(Hash hash, DType dtype, absl::Span<const int64_t> shape) const {
    // Hashed apart, so that the processor can work on several operands at once.
    const int own_dim = dim_among(static_cast<int>(shape.size()));
    return hash.add(Hash().add(dtype).add(own_dim).add_all(shape).value());
  }

  // Empties `transfer`, and sets all that does not depend on the data's size or place.
  void begin(Transfer& transfer, DType dtype) const {
    transfer.reset(pattern);
    transfer.dtype = dtype;
    transfer.op = op;
    transfer.root = root;
  }

  // In an even collective, the length of a piece given the input's, and of the output given a
  // piece's. The unit may be bytes, elements or indices along `dim`.
  int64_t piece_length(int64_t input, int ranks) const {
    return cuts_input(pattern) ? input / ranks : input;
  }
  int64_t output_length(int64_t piece, int ranks) const {
    return cuts_output(pattern) ? piece * ranks : piece;
  }
  // For an input of `bytes` and `shape` that has passed the call's checks.
  EvenSplit split(int64_t bytes, absl::Span<const int64_t> shape, int ranks) const {
    EvenSplit even{piece_length(bytes, ranks), 1, ranks};
    const int outer_dims = cuts() && bytes > 0 ? dim_among(static_cast<int>(shape.size())) : 0;
    for (int outer = 0; outer < outer_dims; ++outer) even.rows *= shape[outer];
    return even;
  }
  void add_input(Transfer& transfer, const EvenSplit& even, const DenseArray& input) const {
    even.add_to(transfer.input, cuts_input(pattern), input);
  }
  void add_output(Transfer& transfer, const EvenSplit& even, const DenseArray& output) const {
    even.add_to(transfer.output, cuts_output(pattern), output);
  }

  Pattern pattern = Pattern::kBarrier;
  // With a pattern that does not reduce, kAvg divides each input by the number of ranks.
  ReduceOp op = ReduceOp::kSum;
  // The dim along which the pattern cuts its input or its output.
  int dim = 0;
  int root = 0;
};

// Applies the call's premultiplier, if it has one, to an input that is fully planned.
inline void premultiply(const Call& call, Transfer& transfer) {
  if (!call.premultiplied) return;
  for (View& view : transfer.input.mutable_views()) {
    view.convert({.from = transfer.dtype,
                  .to = transfer.dtype,
                  .share = Conversion::Share::kScaled,
                  .factor = call.factor});
  }
}

// For an uneven collective: gives each rank in turn the next `lengths[rank]` indices of an array.
// `range(start, length)` makes the View of a range of indices.
template <class Range>
void add_ranges(Side& side, absl::Span<const int64_t> lengths, Range range) {
  int64_t start = 0;
  for (const int64_t length : lengths) {
    side.add_listed(range(start, length));
    start += length;
  }
}

// The first transfer of an uneven collective whose ranks know only their own sizes. Each rank tells
// each peer the Size of the piece that it has for that peer, so that no pair can differ unnoticed.
template <class Size>
class SizeExchange {
 public:
  // `sent` has a Size for each rank. So has `expected`, unless the caller gave none.
  void begin(Transfer& transfer, Hash fingerprint, std::vector<Size> sent,
             std::vector<Size> expected) {
    sent_ = std::move(sent);
    expected_ = std::move(expected);
    // A dry run moves nothing, and so leaves these guesses in place.
    received_ = expected_.empty() ? sent_ : expected_;
    transfer.reset(Pattern::kAllToAll);
    transfer.device = Device::cpu();
    transfer.fingerprint = fingerprint.value();
    transfer.input.add(View::parts(sent_.data(), sizeof(Size)));
    transfer.output.add(View::parts(received_.data(), sizeof(Size)));
  }

  // True at the operation's first `resume`, which follows the exchange, and false from then on.
  bool just_finished() { return !std::exchange(finished_, true); }

  // The size that each rank will send here. An unexpected size is an error that fails the group,
  // and whose message puts `before` and `after` around that size.
  absl::StatusOr<absl::Span<const Size>> received(absl::Span<const int> world_ranks, int rank,
                                                  std::string_view before,
                                                  std::string_view after) const {
    for (size_t peer = 0; peer < expected_.size(); ++peer) {
      if (received_[peer] == expected_[peer]) continue;
      const int sender = world_ranks[peer];
      const int receiver = world_ranks[rank];
      const std::string message = text("rank ", sender, " sends ", before, received_[peer], after,
                                       ", but rank ", receiver, " expects ", expected_[peer]);
      return with_cause(absl::FailedPreconditionError(message),
                        {.kind = FailureCause::Kind::kDisagreement, .ranks = {sender, receiver}});
    }
    return absl::MakeConstSpan(received_);
  }

 private:
  std::vector<Size> sent_;
  std::vector<Size> expected_;
  std::vector<Size> received_;
  bool finished_ = false;
};

}  // namespace funcol::detail
