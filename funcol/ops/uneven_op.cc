#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "ops/start.h"

namespace funcol::detail {
namespace {

// A collective on one tensor, whose pieces differ in length along one dim. A scatter splits the
// input, a gather joins the result, and an all-to-all does both. A call that joins begins with a
// SizeExchange. In any other call every rank knows every length, and the fingerprint covers them.
class UnevenOp final : public Copyable<UnevenOp> {
 public:
  UnevenOp(const Call& call, Inputs inputs, const Collective& collective,
           const PieceLengths& lengths)
      : Copyable(call.variant(), std::move(inputs), collective),
        sent_(lengths.sent.begin(), lengths.sent.end()),
        expected_(lengths.expected.begin(), lengths.expected.end()) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (!joins() || !exchange_.just_finished()) return TensorOp::resume(transfer);
    FUNCOL_ASSIGN_OR_RETURN(
        const Dims received,
        exchange_.received(world_ranks(), rank(), "a length of ", text(" on dim ", dim_)));
    if (expected_.empty()) FUNCOL_RETURN_IF_ERROR(add_joined_result(received));
    plan_data(transfer);
    add_ranges_of(transfer.output, state_of(results()[0]), received);
    return true;
  }

 private:
  bool splits() const { return cuts_input(collective().pattern); }
  bool joins() const { return cuts_output(collective().pattern); }
  // The names of the options that gave the two lists.
  const char* sent_option() const { return joins() ? "input_splits" : "sizes"; }
  const char* expected_option() const { return splits() ? "output_splits" : "sizes"; }

  absl::Status infer() override {
    FUNCOL_RETURN_IF_ERROR(collective().check_op(call(), inputs()[0].dtype));
    shape_ = shape_to_cut(inputs()[0]);
    FUNCOL_ASSIGN_OR_RETURN(dim_, normalize_dim(collective().dim, static_cast<int>(shape_.size())));
    const int64_t length = std::exchange(shape_[dim_], 0);
    if (splits()) {
      FUNCOL_RETURN_IF_ERROR(split(length));
    } else {
      sent_.assign(size(), length);
    }
    if (!joins()) return add_result_of_length(sent_[rank()]);
    if (expected_.empty()) return absl::OkStatus();
    FUNCOL_RETURN_IF_ERROR(add_joined_result(expected_));
    if (splits() || expected_[rank()] == length) return absl::OkStatus();
    return invalid("sizes gives this rank a length of ", expected_[rank()], ", but it has ",
                   length);
  }

  // Checks that `sent_` adds up to the input's `length`. An empty `sent_` becomes equal shares.
  absl::Status split(int64_t length) {
    if (sent_.empty()) {
      if (length % size() != 0) {
        return invalid(length, " rows do not divide among ", size(), " ranks");
      }
      sent_.assign(size(), length / size());
    }
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths(sent_option(), sent_, size()));
    if (sum == length) return absl::OkStatus();
    return invalid(sent_option(), " add up to ", sum, ", but ",
                   joins() ? text("there are ", length, " rows")
                           : text("dim ", dim_, " of ", inputs().describe(), " has ", length));
  }

  absl::Status add_joined_result(Dims lengths) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths(expected_option(), lengths, size()));
    return add_result_of_length(sum);
  }

  absl::Status add_result_of_length(int64_t length) {
    DimVector shape = shape_;
    shape[dim_] = length;
    return add_result(shape, inputs()[0].dtype);
  }

  void plan(Transfer& transfer) override {
    Hash hash = collective().add_operand(collective().hash(call()), inputs()[0].dtype, shape_);
    if (joins()) return exchange_.begin(transfer, hash, sent_, expected_);
    transfer.fingerprint = hash.add_all(sent_).value();
    plan_data(transfer);
    transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
  }

  // Plans the transfer of the pieces, all but its output.
  void plan_data(Transfer& transfer) {
    begin_uneven(transfer);
    reserve(transfer, 0);
    if (!splits()) return transfer.input.add(whole_input(inputs()[0]));
    if (reads_inputs()) add_ranges_of(transfer.input, inputs()[0], sent_);
    premultiply(call(), transfer);
  }

  void add_ranges_of(Side& side, const TensorState& tensor, Dims lengths) const {
    add_ranges(side, lengths, [&](int64_t start, int64_t length) {
      return range_view(tensor, dim_, start, length);
    });
  }

  std::string arguments() const override {
    return text(TensorOp::arguments(),
                splits() ? text(", ", sent_option(), " ", bracketed(sent_)) : ", uneven",
                expected_.empty() ? "" : text(", ", expected_option(), " ", bracketed(expected_)));
  }

  // The length of the piece for each rank, and from each rank. `expected_` may stay empty.
  std::vector<int64_t> sent_;
  std::vector<int64_t> expected_;
  // The shape that the pieces share, with 0 for `dim_`.
  DimVector shape_;
  int dim_ = 0;
  SizeExchange<int64_t> exchange_;
};

}  // namespace

Future<Tensor> start_with_lengths(const Group& group, const Call& call, Operand& x,
                                  const Collective& collective, const PieceLengths& lengths) {
  if (!lengths.uneven && lengths.sent.empty() && lengths.expected.empty()) {
    return start_even(group, call, x, collective);
  }
  return start<Tensor>(group,
                       std::make_unique<UnevenOp>(call, Inputs(std::move(x)), collective, lengths));
}

}  // namespace funcol::detail
