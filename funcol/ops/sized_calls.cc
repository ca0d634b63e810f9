#include "ops/sized_calls.h"

#include <string>
#include <utility>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

class UnevenSplit final : public CopyableCall<UnevenSplit> {
 public:
  UnevenSplit(const Call& call, Inputs inputs, const EvenArguments& arguments,
              std::vector<int64_t> sizes)
      : CopyableCall(call, std::move(inputs)), given_(arguments), sizes_(std::move(sizes)) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    deliver(transfer);
    return false;
  }

 private:
  absl::Status check_arguments() const override { return check_rank("root", given_.root, size()); }

  absl::Status infer() override {
    const TensorState& input = inputs()[0];
    FUNCOL_RETURN_IF_ERROR(given_.check_op(input.dtype));
    FUNCOL_ASSIGN_OR_RETURN(dim_, normalize_dim(given_.dim, input.ndim()));
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths("sizes", sizes_, size()));
    if (sum != input.shape[dim_]) {
      return invalid("sizes add up to ", sum, ", but dim ", dim_, " of ", detail::describe(input),
                     " has ", input.shape[dim_]);
    }
    DimVector shape = input.shape;
    shape[dim_] = sizes_[rank()];
    return add_result(shape, input.dtype);
  }

  void plan(Transfer& transfer) override {
    const TensorState& input = inputs()[0];
    transfer.reset(given_.pattern);
    transfer.fingerprint = call()
                               .hash()
                               .add(given_.op)
                               .add(given_.root)
                               .add(input.dtype)
                               .add(dim_)
                               .add_all(input.shape)
                               .add_all(sizes_)
                               .value();
    transfer.dtype = input.dtype;
    transfer.op = given_.op;
    transfer.root = given_.root;
    transfer.uneven = true;
    int64_t start = 0;
    for (const int64_t length : sizes_) {
      if (reads_inputs()) transfer.input.add_listed(range_view(input, dim_, start, length));
      start += length;
    }
    reserve(transfer, 0);
    transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
  }

  bool reads_inputs() const override { return reduces(given_.pattern) || rank() == given_.root; }
  std::string arguments() const override {
    return text(inputs().describe(), given_.describe(), ", sizes ", bracketed(sizes_));
  }

  EvenArguments given_;
  std::vector<int64_t> sizes_;
  int dim_ = 0;
};

class ListScatter final : public CopyableCall<ListScatter> {
 public:
  ListScatter(const Call& call, Inputs inputs, int root)
      : CopyableCall(call, std::move(inputs)), root_(root) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    deliver(transfer);
    return false;
  }

 private:
  absl::Status check_arguments() const override { return check_rank("root", root_, size()); }

  absl::Status infer() override {
    FUNCOL_RETURN_IF_ERROR(check_list_for_ranks());
    return add_result(inputs()[rank()].shape, inputs()[0].dtype);
  }

  void plan(Transfer& transfer) override {
    transfer.reset(Pattern::kScatter);
    transfer.root = root_;
    transfer.uneven = true;
    Hash hash = call().hash().add(root_).add(inputs()[0].dtype);
    for (int peer = 0; peer < size(); ++peer) {
      hash.add_all(inputs()[peer].shape);
      if (reads_inputs()) transfer.input.add_listed(whole_view(inputs()[peer]));
    }
    transfer.fingerprint = hash.value();
    reserve(transfer, 0);
    transfer.output.add(View::contiguous(nullptr, transfer.result_bytes));
  }

  bool reads_inputs() const override { return rank() == root_; }
  std::string arguments() const override {
    return text("{", inputs().describe(), "}, root ", root_);
  }

  int root_;
};

class ListGather final : public CopyableCall<ListGather> {
 public:
  ListGather(const Call& call, Inputs inputs, std::vector<std::vector<int64_t>> shapes, int root)
      : CopyableCall(call, std::move(inputs)), shapes_(std::move(shapes)), root_(root) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    for (int peer = 0; peer < size(); ++peer) {
      deliver(transfer, peer, transfer.output.views()[peer].offset);
    }
    return false;
  }

 private:
  absl::Status check_arguments() const override { return check_rank("root", root_, size()); }

  absl::Status infer() override {
    if (shapes_.size() != static_cast<size_t>(size())) {
      return invalid("there are ", shapes_.size(), " shapes for a group of ", size());
    }
    if (Dims(shapes_[rank()]) != Dims(inputs()[0].shape)) {
      return invalid("this rank's shape is given as ", bracketed(shapes_[rank()]), ", but it has ",
                     inputs().describe());
    }
    for (const auto& shape : shapes_) FUNCOL_RETURN_IF_ERROR(add_result(shape, inputs()[0].dtype));
    return absl::OkStatus();
  }

  void plan(Transfer& transfer) override {
    transfer.reset(Pattern::kGather);
    transfer.root = root_;
    transfer.uneven = true;
    transfer.input.add(whole_view(inputs()[0]));
    Hash hash = call().hash().add(root_).add(inputs()[0].dtype);
    for (int peer = 0; peer < size(); ++peer) {
      hash.add_all(shapes_[peer]);
      View output = whole_view(state_of(results()[peer]));
      output.offset = reserve(transfer, peer);
      transfer.output.add_listed(std::move(output));
    }
    transfer.fingerprint = hash.value();
  }

  std::string arguments() const override {
    std::string listed = text(inputs().describe(), ", shapes");
    for (const auto& shape : shapes_) listed += text(" ", bracketed(shape));
    return text(listed, ", root ", root_);
  }

  std::vector<std::vector<int64_t>> shapes_;
  int root_;
};

}  // namespace

std::unique_ptr<TensorCall> uneven_split(const Call& call, Inputs inputs,
                                         const EvenArguments& arguments,
                                         std::vector<int64_t> sizes) {
  return std::make_unique<UnevenSplit>(call, std::move(inputs), arguments, std::move(sizes));
}

std::unique_ptr<TensorCall> list_scatter(const Call& call, Inputs inputs, int root) {
  return std::make_unique<ListScatter>(call, std::move(inputs), root);
}

std::unique_ptr<TensorCall> list_gather(const Call& call, Inputs inputs,
                                        std::vector<std::vector<int64_t>> shapes, int root) {
  return std::make_unique<ListGather>(call, std::move(inputs), std::move(shapes), root);
}

}  // namespace funcol::detail
