#include "ops/uneven_calls.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

// A call that begins with each rank telling each other one `Size` of the piece that it has for it.
// Sizes that the caller gave are checked against these, so that no pair can differ unnoticed.
template <class Size>
class AnnouncedCall : public TensorCall {
 public:
  using TensorCall::TensorCall;

  absl::StatusOr<bool> resume(Transfer& transfer) final {
    if (std::exchange(announced_, true)) {
      deliver_all(transfer);
      return false;
    }
    for (int peer = 0; peer < size() && !peers_are_real(); ++peer) {
      heard_[peer] = expected_from(peer).value_or(told_[peer]);
    }
    FUNCOL_RETURN_IF_ERROR(plan_data(transfer, heard_));
    transfer.device = *device();
    transfer.uneven = true;
    return true;
  }

 protected:
  virtual Hash signature() const = 0;
  virtual Size size_for(int peer) const = 0;
  // Empty if the caller gave none.
  virtual std::optional<Size> expected_from(int peer) const = 0;
  virtual absl::Status plan_data(Transfer& transfer, const std::vector<Size>& sizes) = 0;
  virtual void deliver_all(Transfer& transfer) { deliver(transfer); }

 private:
  void plan(Transfer& transfer) final {
    for (int peer = 0; peer < size(); ++peer) told_.push_back(size_for(peer));
    heard_.resize(size());
    transfer.reset(Pattern::kAllToAll);
    transfer.device = Device::cpu();
    transfer.fingerprint = signature().value();
    transfer.input.add(View::parts(told_.data(), sizeof(Size)));
    transfer.output.add(View::parts(heard_.data(), sizeof(Size)));
  }

  std::vector<Size> told_;
  std::vector<Size> heard_;
  bool announced_ = false;
};

// A call whose result is the ranks' pieces, of differing lengths, joined along one dim.
class JoiningCall : public AnnouncedCall<int64_t> {
 public:
  JoiningCall(const Call& call, Inputs inputs, std::string_view option,
              std::vector<int64_t> lengths)
      : AnnouncedCall(call, std::move(inputs)), option_(option), expected_(std::move(lengths)) {}

 protected:
  absl::Status infer_join(Dims shape, int dim) {
    shape_.assign(shape.begin(), shape.end());
    dim_ = dim;
    shape_[dim_] = 0;
    return expected_.empty() ? absl::OkStatus() : add_joined(expected_);
  }

  Hash signature() const override {
    return call().hash().add(inputs()[0].dtype).add(dim_).add_all(shape_);
  }

  std::optional<int64_t> expected_from(int peer) const override {
    return expected_.empty() ? std::nullopt : std::optional(expected_[peer]);
  }

  absl::Status plan_output(Transfer& transfer, const std::vector<int64_t>& lengths) {
    if (expected_.empty()) FUNCOL_RETURN_IF_ERROR(add_joined(lengths));
    reserve(transfer, 0);
    int64_t start = 0;
    for (int peer = 0; peer < size(); ++peer) {
      if (!expected_.empty() && expected_[peer] != lengths[peer]) {
        return pair_disagrees(world_rank(peer),
                              text("a length of ", lengths[peer], " on dim ", dim_),
                              world_rank(rank()), text(expected_[peer]));
      }
      transfer.output.add_listed(range_view(state_of(results()[0]), dim_, start, lengths[peer]));
      start += lengths[peer];
    }
    return absl::OkStatus();
  }

  const std::vector<int64_t>& expected() const { return expected_; }
  std::string describe_expected() const {
    return expected_.empty() ? "" : text(", ", option_, " ", bracketed(expected_));
  }

 private:
  absl::Status add_joined(const std::vector<int64_t>& lengths) {
    DimVector shape = shape_;
    FUNCOL_ASSIGN_OR_RETURN(shape[dim_], check_lengths(option_, lengths, size()));
    return add_result(shape, inputs()[0].dtype);
  }

  std::string_view option_;
  std::vector<int64_t> expected_;
  // With 0 for the joined dim.
  DimVector shape_;
  int dim_ = 0;
};

class UnevenGather final : public CopyableCall<UnevenGather, JoiningCall> {
 public:
  UnevenGather(const Call& call, Inputs inputs, const EvenArguments& arguments,
               std::vector<int64_t> sizes)
      : CopyableCall(call, std::move(inputs), "sizes", std::move(sizes)), given_(arguments) {}

 private:
  absl::Status check_arguments() const override { return check_rank("root", given_.root, size()); }

  absl::Status infer() override {
    const Dims shape = gathered_shape(inputs()[0]);
    FUNCOL_ASSIGN_OR_RETURN(const int dim,
                            normalize_dim(given_.dim, static_cast<int>(shape.size())));
    length_ = shape[dim];
    FUNCOL_RETURN_IF_ERROR(given_.check_op(inputs()[0].dtype));
    FUNCOL_RETURN_IF_ERROR(infer_join(shape, dim));
    if (expected().empty() || expected()[rank()] == length_) return absl::OkStatus();
    return invalid("sizes gives this rank a length of ", expected()[rank()], ", but it has ",
                   length_);
  }

  Hash signature() const override {
    return JoiningCall::signature().add(given_.root).add(given_.op);
  }
  int64_t size_for(int /*peer*/) const override { return length_; }

  absl::Status plan_data(Transfer& transfer, const std::vector<int64_t>& lengths) override {
    transfer.reset(given_.pattern);
    transfer.root = given_.root;
    transfer.input.add(given_.applied_to(whole_view(inputs()[0]), inputs()[0].dtype, size()));
    return plan_output(transfer, lengths);
  }

  std::string arguments() const override {
    return text(inputs().describe(), given_.describe(), ", uneven", describe_expected());
  }

  EvenArguments given_;
  int64_t length_ = 0;
};

class UnevenAllToAll final : public CopyableCall<UnevenAllToAll, JoiningCall> {
 public:
  UnevenAllToAll(const Call& call, Inputs inputs, std::vector<int64_t> input_splits,
                 std::vector<int64_t> output_splits)
      : CopyableCall(call, std::move(inputs), "output_splits", std::move(output_splits)),
        splits_(std::move(input_splits)) {}

 private:
  absl::Status infer() override {
    const TensorState& input = inputs()[0];
    FUNCOL_RETURN_IF_ERROR(normalize_dim(0, input.ndim()).status());
    const int64_t rows = input.shape[0];
    if (splits_.empty()) {
      if (rows % size() != 0) return invalid(rows, " rows do not divide among ", size(), " ranks");
      splits_.assign(size(), rows / size());
    }
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths("input_splits", splits_, size()));
    if (sum != rows)
      return invalid("input_splits add up to ", sum, ", but there are ", rows, " rows");
    return infer_join(input.shape, 0);
  }

  int64_t size_for(int peer) const override { return splits_[peer]; }

  absl::Status plan_data(Transfer& transfer, const std::vector<int64_t>& lengths) override {
    transfer.reset(Pattern::kAllToAll);
    int64_t start = 0;
    for (const int64_t rows : splits_) {
      transfer.input.add_listed(range_view(inputs()[0], 0, start, rows));
      start += rows;
    }
    return plan_output(transfer, lengths);
  }

  std::string arguments() const override {
    return text(inputs().describe(), ", input_splits ", bracketed(splits_), describe_expected());
  }

  std::vector<int64_t> splits_;
};

struct FixedShape {
  static FixedShape of(Dims shape) {
    FixedShape fixed{std::ssize(shape), {}};
    std::copy(shape.begin(), shape.end(), fixed.lengths.begin());
    return fixed;
  }
  Dims dims() const { return {lengths.data(), static_cast<size_t>(ndim)}; }

  int64_t ndim;
  std::array<int64_t, kMaxDims> lengths;
};

class ListAllToAll final : public CopyableCall<ListAllToAll, AnnouncedCall<FixedShape>> {
 public:
  ListAllToAll(const Call& call, Inputs inputs, std::vector<std::vector<int64_t>> output_shapes)
      : CopyableCall(call, std::move(inputs)), expected_(std::move(output_shapes)) {}

 private:
  absl::Status infer() override {
    FUNCOL_RETURN_IF_ERROR(check_list_for_ranks());
    if (!expected_.empty() && expected_.size() != inputs().size()) {
      return invalid("output_shapes has ", expected_.size(), " entries for a group of ", size());
    }
    for (const auto& shape : expected_)
      FUNCOL_RETURN_IF_ERROR(add_result(shape, inputs()[0].dtype));
    return absl::OkStatus();
  }

  Hash signature() const override { return call().hash().add(inputs()[0].dtype); }

  FixedShape size_for(int peer) const override { return FixedShape::of(inputs()[peer].shape); }
  std::optional<FixedShape> expected_from(int peer) const override {
    return expected_.empty() ? std::nullopt : std::optional(FixedShape::of(expected_[peer]));
  }

  absl::Status plan_data(Transfer& transfer, const std::vector<FixedShape>& shapes) override {
    transfer.reset(Pattern::kAllToAll);
    for (int peer = 0; peer < size(); ++peer) {
      const Dims shape = shapes[peer].dims();
      if (expected_.empty()) {
        FUNCOL_RETURN_IF_ERROR(add_result(shape, inputs()[0].dtype));
      } else if (shape != Dims(expected_[peer])) {
        return pair_disagrees(world_rank(peer), text("the shape ", bracketed(shape)),
                              world_rank(rank()), bracketed(expected_[peer]));
      }
      transfer.input.add_listed(whole_view(inputs()[peer]));
      View output = whole_view(state_of(results()[peer]));
      output.offset = reserve(transfer, peer);
      transfer.output.add_listed(std::move(output));
    }
    return absl::OkStatus();
  }

  void deliver_all(Transfer& transfer) override {
    for (int peer = 0; peer < size(); ++peer) {
      deliver(transfer, peer, transfer.output.views()[peer].offset);
    }
  }

  std::string arguments() const override { return inputs().describe(); }

  std::vector<std::vector<int64_t>> expected_;
};

}  // namespace

std::unique_ptr<TensorCall> uneven_gather(const Call& call, Inputs inputs,
                                          const EvenArguments& arguments,
                                          std::vector<int64_t> sizes) {
  return std::make_unique<UnevenGather>(call, std::move(inputs), arguments, std::move(sizes));
}

std::unique_ptr<TensorCall> uneven_all_to_all(const Call& call, Inputs inputs,
                                              std::vector<int64_t> input_splits,
                                              std::vector<int64_t> output_splits) {
  return std::make_unique<UnevenAllToAll>(call, std::move(inputs), std::move(input_splits),
                                          std::move(output_splits));
}

std::unique_ptr<TensorCall> list_all_to_all(const Call& call, Inputs inputs,
                                            std::vector<std::vector<int64_t>> output_shapes) {
  return std::make_unique<ListAllToAll>(call, std::move(inputs), std::move(output_shapes));
}

}  // namespace funcol::detail
