// ProcessGroup's even collectives on the caller's own memory.
#include "runtime/buffer_calls.h"

#include <algorithm>
#include <memory>
#include <string>

#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

struct BufferArguments {
  Collective collective;
  ConstBuffer input = {};
  ConstBuffer output = {};
};

class BufferOp final : public Operation {
 public:
  BufferOp(const Call& call, const ProcessGroup& group, const BufferArguments& arguments)
      : Operation(call), given_(arguments), rank_(group.rank()), size_(group.size()) {
    const bool has_data = collective().pattern != Pattern::kBarrier;
    reads_ = has_data && collective().reads_input(rank_);
    writes_ = has_data && collective().writes_output(rank_);
  }

  absl::Status check() const {
    FUNCOL_RETURN_IF_ERROR(collective().check_root(size_));
    FUNCOL_RETURN_IF_ERROR(check_buffers());
    FUNCOL_RETURN_IF_ERROR(collective().check_op(call(), buffer().dtype));
    if (!reads_ || !writes_) return absl::OkStatus();
    const int64_t piece = piece_count();
    const int64_t output_pieces = collective().output_length(1, size_);
    if ((cuts_input(collective().pattern) && given_.input.count % size_ != 0) ||
        given_.output.count % output_pieces != 0 || given_.output.count / output_pieces != piece) {
      return invalid("an input of ", given_.input.count, " elements and an output of ",
                     given_.output.count, " do not fit this call on ", size_, " ranks");
    }
    return check_overlap();
  }

  std::optional<Device> device() const override { return buffer().device; }

  void input_meta(TensorMeta& operands) const override {
    if (reads_ || writes_) operands.set(1, buffer().dtype, {buffer().count}, bytes_of(buffer()));
  }

  absl::Status begin(Transfer& transfer) override {
    const Collective& plan = collective();
    const int64_t piece = piece_count();
    plan.begin(transfer, buffer().dtype);
    transfer.fingerprint = plan.add_operand(plan.hash(call()), transfer.dtype, {piece}).value();
    transfer.device = buffer().device;
    const EvenSplit split{piece * element_size(transfer.dtype), 1, size_};
    if (reads_) plan.add_input(transfer, split, dense(given_.input));
    if (writes_) plan.add_output(transfer, split, dense(given_.output));
    premultiply(call(), transfer);
    mark_pieces_equal(transfer, split.piece_bytes, writes_ ? &given_.output : nullptr);
    return absl::OkStatus();
  }

 private:
  const Collective& collective() const { return given_.collective; }
  // The input, or the output on a rank that reads no input.
  const ConstBuffer& buffer() const { return reads_ ? given_.input : given_.output; }

  absl::Status check_buffers() const {
    if (reads_) FUNCOL_RETURN_IF_ERROR(check_buffer("input", given_.input));
    if (writes_) FUNCOL_RETURN_IF_ERROR(check_buffer("output", given_.output));
    if (!reads_ || !writes_) return absl::OkStatus();
    return check_alike("input", given_.input, "output", given_.output);
  }

  absl::Status check_overlap() const {
    const auto in = reinterpret_cast<uintptr_t>(given_.input.data);
    const auto out = reinterpret_cast<uintptr_t>(given_.output.data);
    const int64_t in_bytes = bytes_of(given_.input);
    const int64_t out_bytes = bytes_of(given_.output);
    if (std::max(in, out) >= std::min(in + in_bytes, out + out_bytes)) return absl::OkStatus();
    const bool in_place = collective().pattern != Pattern::kAllToAll &&
                          in + (cuts_input(collective().pattern) ? rank_ * out_bytes : 0) ==
                              out + (cuts_output(collective().pattern) ? rank_ * in_bytes : 0);
    return in_place ? absl::OkStatus() : forbidden_overlap();
  }

  std::string arguments() const override {
    if (!reads_ && !writes_) return {};
    return text(reads_ ? "input" : "output", " buffer ", buffer().dtype, "[", buffer().count, "]",
                buffer().device.is_cpu() ? "" : " on a GPU", collective().describe_op(),
                collective().describe_root());
  }

  int64_t piece_count() const {
    return reads_ ? collective().piece_length(given_.input.count, size_) : given_.output.count;
  }

  BufferArguments given_;
  int rank_;
  int size_;
  bool reads_;
  bool writes_;
};

template <class Options>
Work start(const ProcessGroup& group, CallName name, const BufferArguments& arguments,
           const Options& options, SourceLocation where) {
  auto op = std::make_unique<BufferOp>(Call(name, options, where), group, arguments);
  return holding(options.owner, submit(group, checked(std::move(op))));
}

}  // namespace
}  // namespace detail

using detail::CallName;
using detail::Pattern;
using detail::start;

Work ProcessGroup::all_reduce(ConstBuffer input, Buffer output, ReduceOp op,
                              const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_reduce");
  return start(*this, kName, {{Pattern::kAllReduce, op}, input, output}, options, where);
}

Work ProcessGroup::reduce(ConstBuffer input, Buffer output, ReduceOp op, int root,
                          const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::reduce");
  return start(*this, kName, {{.pattern = Pattern::kReduce, .op = op, .root = root}, input, output},
               options, where);
}

Work ProcessGroup::reduce_scatter(ConstBuffer input, Buffer output, ReduceOp op,
                                  const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::reduce_scatter");
  return start(*this, kName, {{Pattern::kReduceScatter, op}, input, output}, options, where);
}

Work ProcessGroup::all_gather(ConstBuffer input, Buffer output, const BufferOptions& options,
                              SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_gather");
  return start(*this, kName, {{Pattern::kAllGather}, input, output}, options, where);
}

Work ProcessGroup::gather(ConstBuffer input, Buffer output, int root, const BufferOptions& options,
                          SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::gather");
  return start(*this, kName, {{.pattern = Pattern::kGather, .root = root}, input, output}, options,
               where);
}

Work ProcessGroup::scatter(ConstBuffer input, Buffer output, int root, const BufferOptions& options,
                           SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::scatter");
  return start(*this, kName, {{.pattern = Pattern::kScatter, .root = root}, input, output}, options,
               where);
}

Work ProcessGroup::broadcast(ConstBuffer input, Buffer output, int root,
                             const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::broadcast");
  return start(*this, kName, {{.pattern = Pattern::kBroadcast, .root = root}, input, output},
               options, where);
}

Work ProcessGroup::all_to_all(ConstBuffer input, Buffer output,
                              const BufferAllToAllOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_to_all");
  if (options.input_counts.empty() && options.output_counts.empty()) {
    return start(*this, kName, {{Pattern::kAllToAll}, input, output}, options, where);
  }
  return detail::holding(options.owner, detail::start_with_counts(*this, {kName, options, where},
                                                                  input, output, options));
}

Work ProcessGroup::barrier(const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::barrier");
  return start(*this, kName, {}, options, where);
}

}  // namespace funcol
