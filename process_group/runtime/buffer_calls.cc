// ProcessGroup's calls on the caller's own memory.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/checks.h"
#include "base/lists.h"
#include "base/status.h"
#include "funcol/process_group/process_group.h"
#include "runtime/collective.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

int64_t bytes_of(const ConstBuffer& buffer) { return buffer.count * element_size(buffer.dtype); }

absl::Status check_buffer(std::string_view role, const ConstBuffer& buffer) {
  absl::Status status = check_dtype(buffer.dtype);
  if (status.ok() && (buffer.count < 0 || buffer.count > INT64_MAX / element_size(buffer.dtype))) {
    status = invalid(buffer.count, " is not a valid count");
  }
  if (status.ok() && buffer.count > 0) status = check_pointer(buffer.data, buffer.dtype);
  return status.ok() ? status : with_context(status, text("the ", role));
}

DenseArray dense(const ConstBuffer& buffer) {
  return {static_cast<std::byte*>(const_cast<void*>(buffer.data))};
}

struct BufferArguments {
  Collective collective;
  ConstBuffer input = {};
  ConstBuffer output = {};
  Route route = {};
};

// An even collective, or one end of a message.
class BufferOp : public Operation {
 public:
  BufferOp(const Call& call, const ProcessGroup& group, const BufferArguments& arguments)
      : Operation(call), given_(arguments), rank_(group.rank()), size_(group.size()) {
    const bool has_data = collective().pattern != Pattern::kBarrier;
    const Route::Kind kind = given_.route.kind;
    reads_ = has_data && kind != Route::Kind::kRecv && collective().reads_input(rank_);
    writes_ = has_data && kind != Route::Kind::kSend && collective().writes_output(rank_);
  }

  virtual absl::Status check() const {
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
    transfer.set_message_ends(given_.route.kind == Route::Kind::kSend);
    const EvenSplit split{piece * element_size(transfer.dtype), 1, size_};
    if (reads_) plan.add_input(transfer, split, dense(given_.input));
    if (writes_) plan.add_output(transfer, split, dense(given_.output));
    premultiply(call(), transfer);
    return absl::OkStatus();
  }

 protected:
  const BufferArguments& given() const { return given_; }
  const Collective& collective() const { return given_.collective; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  // The input, or the output on a rank that reads no input.
  const ConstBuffer& buffer() const { return reads_ ? given_.input : given_.output; }

  absl::Status check_buffers() const {
    if (reads_) FUNCOL_RETURN_IF_ERROR(check_buffer("input", given_.input));
    if (writes_) FUNCOL_RETURN_IF_ERROR(check_buffer("output", given_.output));
    if (reads_ && writes_ && given_.input.device != given_.output.device) {
      return invalid("the input is on ", given_.input.device, " but the output is on ",
                     given_.output.device);
    }
    if (reads_ && writes_ && given_.input.dtype != given_.output.dtype) {
      return invalid("the input is ", given_.input.dtype, " but the output is ",
                     given_.output.dtype);
    }
    return absl::OkStatus();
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
    if (in_place) return absl::OkStatus();
    return invalid("the input and the output overlap in a way that this call does not allow");
  }

  std::string arguments() const override {
    if (!reads_ && !writes_) return {};
    return text(reads_ ? "input" : "output", " buffer ", buffer().dtype, "[", buffer().count, "]",
                buffer().device.is_cpu() ? "" : " on a GPU", collective().describe_op(),
                collective().describe_root());
  }

 private:
  int64_t piece_count() const {
    return reads_ ? collective().piece_length(given_.input.count, size_) : given_.output.count;
  }

  BufferArguments given_;
  int rank_;
  int size_;
  bool reads_;
  bool writes_;
};

class UnevenBufferOp final : public BufferOp {
 public:
  UnevenBufferOp(const Call& call, const ProcessGroup& group, const BufferArguments& arguments,
                 const BufferAllToAllOptions& options)
      : BufferOp(call.variant(), group, arguments),
        world_ranks_(group.world_ranks()),
        input_counts_(options.input_counts),
        output_counts_(options.output_counts) {}

  absl::Status check() const override {
    FUNCOL_RETURN_IF_ERROR(check_buffers());
    FUNCOL_RETURN_IF_ERROR(check_counts("input_counts", input_counts_, given().input));
    FUNCOL_RETURN_IF_ERROR(check_counts("output_counts", output_counts_, given().output));
    return check_overlap();
  }

  absl::Status begin(Transfer& transfer) override {
    counts_.begin(transfer, call().hash().add(buffer().dtype), input_counts_, output_counts_);
    return absl::OkStatus();
  }

  DryRunResult dry_run(const Communicator& group) override {
    return {BufferOp::dry_run(group).fingerprint,
            (given().input.count - input_counts_[rank()]) * element_size(buffer().dtype)};
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (!counts_.just_finished()) return false;
    FUNCOL_RETURN_IF_ERROR(counts_.received(world_ranks_, rank(), "", " elements").status());
    collective().begin(transfer, buffer().dtype);
    transfer.device = *device();
    transfer.uneven = true;
    list_pieces(transfer.input, given().input, input_counts_);
    list_pieces(transfer.output, given().output, output_counts_);
    return true;
  }

 private:
  absl::Status check_counts(std::string_view name, const std::vector<int64_t>& counts,
                            const ConstBuffer& buffer) const {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths(name, counts, size()));
    if (sum == buffer.count) return absl::OkStatus();
    return invalid(name, " add up to ", sum, ", but the buffer has ", buffer.count, " elements");
  }

  static void list_pieces(Side& side, const ConstBuffer& buffer,
                          const std::vector<int64_t>& counts) {
    const int64_t element = element_size(buffer.dtype);
    add_ranges(side, counts, [&](int64_t start, int64_t count) {
      return View::contiguous(dense(buffer).data + start * element, count * element);
    });
  }

  std::string arguments() const override {
    return text(BufferOp::arguments(), ", input_counts ", bracketed(input_counts_),
                ", output_counts ", bracketed(output_counts_));
  }

  absl::Span<const int> world_ranks_;
  std::vector<int64_t> input_counts_;
  std::vector<int64_t> output_counts_;
  SizeExchange<int64_t> counts_;
};

Request checked(std::unique_ptr<BufferOp> op, Route route = {}) {
  absl::Status verdict = refuse(op->call(), op->check());
  return {std::move(op), std::move(verdict), route};
}

Work start(const ProcessGroup& group, const Call& call, const BufferArguments& arguments) {
  return submit(group, checked(std::make_unique<BufferOp>(call, group, arguments)));
}

Request message(const ProcessGroup& group, Route route, const ConstBuffer& buffer,
                const BufferOptions& options, SourceLocation where) {
  constexpr CallName kSend("ProcessGroup::send", "buffer message");
  constexpr CallName kRecv("ProcessGroup::recv", "buffer message");
  const Call call(route.kind == Route::Kind::kSend ? kSend : kRecv, options, where);
  // Each end uses only one of the two buffers.
  const BufferArguments arguments{{Pattern::kPermute}, buffer, buffer, route};
  return checked(std::make_unique<BufferOp>(call, group, arguments), route);
}

}  // namespace
}  // namespace detail

using detail::CallName;
using detail::message;
using detail::Pattern;
using detail::Route;
using detail::start;

Work ProcessGroup::all_reduce(ConstBuffer input, Buffer output, ReduceOp op,
                              const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_reduce");
  return start(*this, {kName, options, where}, {{Pattern::kAllReduce, op}, input, output});
}

Work ProcessGroup::reduce(ConstBuffer input, Buffer output, ReduceOp op, int root,
                          const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::reduce");
  return start(*this, {kName, options, where},
               {{.pattern = Pattern::kReduce, .op = op, .root = root}, input, output});
}

Work ProcessGroup::reduce_scatter(ConstBuffer input, Buffer output, ReduceOp op,
                                  const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::reduce_scatter");
  return start(*this, {kName, options, where}, {{Pattern::kReduceScatter, op}, input, output});
}

Work ProcessGroup::all_gather(ConstBuffer input, Buffer output, const BufferOptions& options,
                              SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_gather");
  return start(*this, {kName, options, where}, {{Pattern::kAllGather}, input, output});
}

Work ProcessGroup::gather(ConstBuffer input, Buffer output, int root, const BufferOptions& options,
                          SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::gather");
  return start(*this, {kName, options, where},
               {{.pattern = Pattern::kGather, .root = root}, input, output});
}

Work ProcessGroup::scatter(ConstBuffer input, Buffer output, int root, const BufferOptions& options,
                           SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::scatter");
  return start(*this, {kName, options, where},
               {{.pattern = Pattern::kScatter, .root = root}, input, output});
}

Work ProcessGroup::broadcast(ConstBuffer input, Buffer output, int root,
                             const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::broadcast");
  return start(*this, {kName, options, where},
               {{.pattern = Pattern::kBroadcast, .root = root}, input, output});
}

Work ProcessGroup::all_to_all(ConstBuffer input, Buffer output,
                              const BufferAllToAllOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_to_all");
  const detail::Call call(kName, options, where);
  const detail::BufferArguments arguments{{Pattern::kAllToAll}, input, output};
  if (options.input_counts.empty() && options.output_counts.empty()) {
    return start(*this, call, arguments);
  }
  return detail::submit(*this, detail::checked(std::make_unique<detail::UnevenBufferOp>(
                                   call, *this, arguments, options)));
}

Work ProcessGroup::barrier(const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::barrier");
  return start(*this, {kName, options, where}, {});
}

Work ProcessGroup::send(ConstBuffer input, int destination, const BufferOptions& options,
                        SourceLocation where) const {
  return submit(*this, message(*this, Route::send_to(destination), input, options, where));
}

Work ProcessGroup::recv(Buffer output, int source, const BufferOptions& options,
                        SourceLocation where) const {
  return submit(*this, message(*this, Route::recv_from(source), output, options, where));
}

Work ProcessGroup::exchange(absl::Span<const BufferSend> sends, absl::Span<const BufferRecv> recvs,
                            const BufferOptions& options, SourceLocation where) const {
  std::vector<detail::Request> messages;
  messages.reserve(sends.size() + recvs.size());
  for (const auto& [input, destination] : sends) {
    messages.push_back(message(*this, Route::send_to(destination), input, options, where));
  }
  for (const auto& [output, source] : recvs) {
    messages.push_back(message(*this, Route::recv_from(source), output, options, where));
  }
  return detail::submit_together(*this, std::move(messages),
                                 std::make_unique<detail::Completion>());
}

}  // namespace funcol
