// ProcessGroup's calls on the caller's own memory.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "funcol/process_group/process_group.h"
#include "runtime/checks.h"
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

struct Arguments {
  Pattern pattern = Pattern::kBarrier;
  ConstBuffer input = {};
  ConstBuffer output = {};
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  Route route = {};
};

// A call whose pieces all have one length.
class BufferCall : public Operation {
 public:
  BufferCall(const Call& call, const ProcessGroup& group, const Arguments& arguments)
      : Operation(call), given_(arguments), rank_(group.rank()), size_(group.size()) {}

  virtual absl::Status check() const {
    const Pattern pattern = given_.pattern;
    if (has_root(pattern)) FUNCOL_RETURN_IF_ERROR(check_rank("root", given_.root, size_));
    FUNCOL_RETURN_IF_ERROR(check_buffers());
    if (reduces(pattern)) FUNCOL_RETURN_IF_ERROR(check_reduction(dtype(), given_.op));
    if (!reads() || !writes()) return absl::OkStatus();
    if (given_.input.count % input_parts() != 0 || given_.output.count % output_parts() != 0 ||
        given_.input.count / input_parts() != given_.output.count / output_parts()) {
      return invalid("an input of ", given_.input.count, " elements and an output of ",
                     given_.output.count, " do not fit this call on ", size_, " ranks");
    }
    return check_overlap();
  }

  std::optional<Device> device() const override {
    return (reads() ? given_.input : given_.output).device;
  }

  void sketch(TensorMeta& operands) const override {
    if (given_.pattern == Pattern::kBarrier) return;
    const ConstBuffer& buffer = reads() ? given_.input : given_.output;
    operands.set(1, buffer.dtype, {buffer.count}, bytes_of(buffer));
  }

  absl::Status begin(Transfer& transfer) override {
    const bool sending = given_.route.kind == Route::Kind::kSend;
    transfer.reset(given_.pattern);
    transfer.fingerprint =
        call().hash().add(dtype()).add(piece_count()).add(given_.op).add(given_.root).value();
    transfer.device = *device();
    transfer.dtype = dtype();
    transfer.op = given_.op;
    transfer.root = given_.root;
    transfer.set_message_ends(sending);
    const int64_t bytes = piece_count() * element_size(dtype());
    const auto view = [&](const ConstBuffer& buffer, bool cut) {
      return cut ? View::parts(buffer.data, bytes) : View::contiguous(buffer.data, bytes);
    };
    if (reads()) transfer.input.add(view(given_.input, cuts_input(given_.pattern)));
    if (writes()) transfer.output.add(view(given_.output, cuts_output(given_.pattern)));
    return absl::OkStatus();
  }

 protected:
  const Arguments& given() const { return given_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  DType dtype() const { return (reads() ? given_.input : given_.output).dtype; }

  absl::Status check_buffers() const {
    if (reads()) FUNCOL_RETURN_IF_ERROR(check_buffer("input", given_.input));
    if (writes()) FUNCOL_RETURN_IF_ERROR(check_buffer("output", given_.output));
    if (reads() && writes() && given_.input.device != given_.output.device) {
      return invalid("the input is on ", given_.input.device, " but the output is on ",
                     given_.output.device);
    }
    if (reads() && writes() && given_.input.dtype != given_.output.dtype) {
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
    const bool in_place = given_.pattern != Pattern::kAllToAll &&
                          in + (cuts_input(given_.pattern) ? rank_ * out_bytes : 0) ==
                              out + (cuts_output(given_.pattern) ? rank_ * in_bytes : 0);
    if (in_place) return absl::OkStatus();
    return invalid("the input and the output overlap in a way that this call does not allow");
  }

  std::string arguments() const override {
    if (given_.pattern == Pattern::kBarrier) return {};
    const ConstBuffer& buffer = reads() ? given_.input : given_.output;
    std::string listed = text(reads() ? "input" : "output", " buffer ", buffer.dtype, "[",
                              buffer.count, "]", buffer.device.is_cpu() ? "" : " on a GPU");
    if (reduces(given_.pattern)) listed += text(", ", given_.op);
    if (has_root(given_.pattern)) listed += text(", root ", given_.root);
    return listed;
  }

 private:
  bool reads() const {
    if (given_.pattern == Pattern::kBarrier || given_.route.kind == Route::Kind::kRecv)
      return false;
    return !only_root_sends(given_.pattern) || rank_ == given_.root;
  }
  bool writes() const {
    if (given_.pattern == Pattern::kBarrier || given_.route.kind == Route::Kind::kSend)
      return false;
    return !only_root_receives(given_.pattern) || rank_ == given_.root;
  }
  int input_parts() const { return cuts_input(given_.pattern) ? size_ : 1; }
  int output_parts() const { return cuts_output(given_.pattern) ? size_ : 1; }
  int64_t piece_count() const {
    return reads() ? given_.input.count / input_parts() : given_.output.count / output_parts();
  }

  Arguments given_;
  int rank_;
  int size_;
};

// The ranks first tell each other their counts, so that no pair can differ unnoticed.
class UnevenAllToAll final : public BufferCall {
 public:
  UnevenAllToAll(const Call& call, const ProcessGroup& group, const Arguments& arguments,
                 const BufferAllToAllOptions& options)
      : BufferCall(call, group, arguments),
        world_ranks_(group.world_ranks()),
        counts_checked_(communicator_of(group).world().dry_run),
        input_counts_(options.input_counts),
        output_counts_(options.output_counts) {}

  absl::Status check() const override {
    FUNCOL_RETURN_IF_ERROR(check_buffers());
    FUNCOL_RETURN_IF_ERROR(check_counts("input_counts", input_counts_, given().input));
    FUNCOL_RETURN_IF_ERROR(check_counts("output_counts", output_counts_, given().output));
    return check_overlap();
  }

  absl::Status begin(Transfer& transfer) override {
    announced_.resize(size());
    transfer.reset(Pattern::kAllToAll);
    transfer.fingerprint = call().hash().add(dtype()).value();
    transfer.input.add(View::parts(input_counts_.data(), sizeof(int64_t)));
    transfer.output.add(View::parts(announced_.data(), sizeof(int64_t)));
    return absl::OkStatus();
  }

  DryRunResult dry_run(const Communicator& group) override {
    return {BufferCall::dry_run(group).fingerprint,
            (given().input.count - input_counts_[rank()]) * element_size(dtype())};
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (std::exchange(counts_checked_, true)) return false;
    for (int peer = 0; peer < size(); ++peer) {
      if (announced_[peer] == output_counts_[peer]) continue;
      return pair_disagrees(world_ranks_[peer], text(announced_[peer], " elements"),
                            world_ranks_[rank()], text(output_counts_[peer]));
    }
    transfer.reset(Pattern::kAllToAll);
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
    const auto* next = static_cast<const std::byte*>(buffer.data);
    for (const int64_t count : counts) {
      const int64_t bytes = count * element_size(buffer.dtype);
      side.add_listed(View::contiguous(next, bytes));
      next += bytes;
    }
  }

  std::string arguments() const override {
    return text(BufferCall::arguments(), ", input_counts ", bracketed(input_counts_),
                ", output_counts ", bracketed(output_counts_));
  }

  absl::Span<const int> world_ranks_;
  // In a dry run nobody announces any.
  bool counts_checked_;
  std::vector<int64_t> input_counts_;
  std::vector<int64_t> output_counts_;
  std::vector<int64_t> announced_;
};

Request checked(std::unique_ptr<BufferCall> call, Route route = {}) {
  absl::Status verdict = refuse(call->call(), call->check());
  return {std::move(call), std::move(verdict), route};
}

Request request(const ProcessGroup& group, const Call& call, const Arguments& arguments) {
  return checked(std::make_unique<BufferCall>(call, group, arguments), arguments.route);
}

Work start(const ProcessGroup& group, const Call& call, const Arguments& arguments) {
  return submit(group, request(group, call, arguments));
}

constexpr CallName kSend("ProcessGroup::send", "buffer message");
constexpr CallName kRecv("ProcessGroup::recv", "buffer message");

Arguments sending(const BufferSend& send) {
  return {
      .pattern = Pattern::kPermute, .input = send.input, .route = Route::send_to(send.destination)};
}

Arguments receiving(const BufferRecv& recv) {
  return {
      .pattern = Pattern::kPermute, .output = recv.output, .route = Route::recv_from(recv.source)};
}

}  // namespace
}  // namespace detail

using detail::CallName;
using detail::Pattern;

Work ProcessGroup::all_reduce(ConstBuffer input, Buffer output, ReduceOp op,
                              const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_reduce");
  return detail::start(*this, {kName, options, where}, {Pattern::kAllReduce, input, output, op});
}

Work ProcessGroup::reduce(ConstBuffer input, Buffer output, ReduceOp op, int root,
                          const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::reduce");
  return detail::start(*this, {kName, options, where}, {Pattern::kReduce, input, output, op, root});
}

Work ProcessGroup::reduce_scatter(ConstBuffer input, Buffer output, ReduceOp op,
                                  const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::reduce_scatter");
  return detail::start(*this, {kName, options, where},
                       {Pattern::kReduceScatter, input, output, op});
}

Work ProcessGroup::all_gather(ConstBuffer input, Buffer output, const BufferOptions& options,
                              SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_gather");
  return detail::start(*this, {kName, options, where}, {Pattern::kAllGather, input, output});
}

Work ProcessGroup::gather(ConstBuffer input, Buffer output, int root, const BufferOptions& options,
                          SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::gather");
  return detail::start(
      *this, {kName, options, where},
      {.pattern = Pattern::kGather, .input = input, .output = output, .root = root});
}

Work ProcessGroup::scatter(ConstBuffer input, Buffer output, int root, const BufferOptions& options,
                           SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::scatter");
  return detail::start(
      *this, {kName, options, where},
      {.pattern = Pattern::kScatter, .input = input, .output = output, .root = root});
}

Work ProcessGroup::broadcast(ConstBuffer input, Buffer output, int root,
                             const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::broadcast");
  return detail::start(
      *this, {kName, options, where},
      {.pattern = Pattern::kBroadcast, .input = input, .output = output, .root = root});
}

Work ProcessGroup::all_to_all(ConstBuffer input, Buffer output,
                              const BufferAllToAllOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_to_all");
  const detail::Arguments arguments{Pattern::kAllToAll, input, output};
  if (options.input_counts.empty() && options.output_counts.empty()) {
    return detail::start(*this, {kName, options, where}, arguments);
  }
  const detail::Call call(kName.variant(), options, where);
  return detail::submit(*this, detail::checked(std::make_unique<detail::UnevenAllToAll>(
                                   call, *this, arguments, options)));
}

Work ProcessGroup::barrier(const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::barrier");
  return detail::start(*this, {kName, options, where}, {});
}

Work ProcessGroup::send(ConstBuffer input, int destination, const BufferOptions& options,
                        SourceLocation where) const {
  return detail::start(*this, {detail::kSend, options, where},
                       detail::sending({input, destination}));
}

Work ProcessGroup::recv(Buffer output, int source, const BufferOptions& options,
                        SourceLocation where) const {
  return detail::start(*this, {detail::kRecv, options, where}, detail::receiving({output, source}));
}

Work ProcessGroup::exchange(absl::Span<const BufferSend> sends, absl::Span<const BufferRecv> recvs,
                            const BufferOptions& options, SourceLocation where) const {
  std::vector<detail::Request> messages;
  messages.reserve(sends.size() + recvs.size());
  for (const BufferSend& message : sends) {
    messages.push_back(
        detail::request(*this, {detail::kSend, options, where}, detail::sending(message)));
  }
  for (const BufferRecv& message : recvs) {
    messages.push_back(
        detail::request(*this, {detail::kRecv, options, where}, detail::receiving(message)));
  }
  return detail::submit_together(*this, std::move(messages),
                                 std::make_unique<detail::Completion>());
}

}  // namespace funcol
