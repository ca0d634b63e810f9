// ProcessGroup's messages on the caller's own memory.
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/buffer_calls.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

// One end of a message.
class BufferMessageOp final : public Operation {
 public:
  BufferMessageOp(const Call& call, const BufferSend& message)
      : Operation(call), buffer_(message.input), given_count_(buffer_.count), sending_(true) {}
  BufferMessageOp(const Call& call, const BufferRecv& message)
      : Operation(call),
        buffer_(message.output),
        given_count_(buffer_.count),
        may_be_shorter_(message.may_be_shorter),
        envelope_(message.envelope) {
    accept(message.source, kUnknownBytes);
  }

  absl::Status check() const {
    if (may_be_shorter_ && !buffer_.device.is_cpu()) {
      return invalid("on a GPU, a message must fill its buffer");
    }
    return check_buffer(role_of_buffer(), buffer_);
  }

  std::optional<Device> device() const override { return buffer_.device; }

  void input_meta(TensorMeta& operands) const override {
    operands.set(1, buffer_.dtype, {buffer_.count}, bytes_of(buffer_));
  }

  int64_t message_bytes() const override { return bytes_of(buffer_); }

  void accept(int source, int64_t bytes) override {
    // A message that does not fit is left to disagree.
    if (may_be_shorter_ && bytes >= 0 && bytes < bytes_of(buffer_)) {
      buffer_.count = bytes / element_size(buffer_.dtype);
    }
    if (envelope_ != nullptr) *envelope_ = {source, buffer_.count};
  }

  absl::Status begin(Transfer& transfer) override {
    const Collective plan{Pattern::kPermute};
    plan.begin(transfer, buffer_.dtype);
    transfer.fingerprint =
        plan.add_operand(plan.hash(call()), buffer_.dtype, {buffer_.count}).value();
    transfer.device = buffer_.device;
    transfer.set_message_ends(sending_);
    (sending_ ? transfer.input : transfer.output)
        .add_run(dense(buffer_).data, 0, bytes_of(buffer_), nullptr);
    mark_pieces_equal(transfer, bytes_of(buffer_), sending_ ? nullptr : &buffer_);
    return absl::OkStatus();
  }

  DryRunResult dry_run(const Communicator& group) override {
    return may_be_shorter_ ? DryRunResult() : Operation::dry_run(group);
  }

  std::string arguments() const override {
    return text(role_of_buffer(), " buffer ", buffer_.dtype, "[", given_count_, "]",
                buffer_.device.is_cpu() ? "" : " on a GPU");
  }

 private:
  const char* role_of_buffer() const { return sending_ ? "input" : "output"; }

  // Cut to the length of a shorter message, once that is known.
  ConstBuffer buffer_;
  int64_t given_count_;
  bool sending_ = false;
  bool may_be_shorter_ = false;
  std::shared_ptr<Envelope> envelope_;
};

Request request_for(const BufferSend& message, const BufferOptions& options, SourceLocation where) {
  constexpr CallName kName("ProcessGroup::send", "buffer message");
  const Call call = Call(kName, options, where).tagged(message.tag);
  return checked(std::make_unique<BufferMessageOp>(call, message),
                 Route::send_to(message.destination));
}

Request request_for(const BufferRecv& message, const BufferOptions& options, SourceLocation where) {
  constexpr CallName kName("ProcessGroup::recv", "buffer message");
  const Call call = Call(kName, options, where).tagged(message.tag);
  return checked(std::make_unique<BufferMessageOp>(call, message),
                 Route::recv_from(message.source));
}

}  // namespace
}  // namespace detail

using detail::holding;
using detail::request_for;

Work ProcessGroup::send(ConstBuffer input, int destination, const BufferOptions& options,
                        SourceLocation where) const {
  return send(BufferSend{input, destination}, options, where);
}

Work ProcessGroup::recv(Buffer output, int source, const BufferOptions& options,
                        SourceLocation where) const {
  return recv(BufferRecv{output, source}, options, where);
}

Work ProcessGroup::send(const BufferSend& message, const BufferOptions& options,
                        SourceLocation where) const {
  return holding(options.owner, submit(*this, request_for(message, options, where)));
}

Work ProcessGroup::recv(const BufferRecv& message, const BufferOptions& options,
                        SourceLocation where) const {
  return holding(options.owner, submit(*this, request_for(message, options, where)));
}

Work ProcessGroup::exchange(absl::Span<const BufferSend> sends, absl::Span<const BufferRecv> recvs,
                            const BufferOptions& options, SourceLocation where) const {
  std::vector<detail::Request> messages;
  messages.reserve(sends.size() + recvs.size());
  for (const BufferSend& message : sends) messages.push_back(request_for(message, options, where));
  for (const BufferRecv& message : recvs) messages.push_back(request_for(message, options, where));
  return holding(options.owner, detail::submit_together(*this, std::move(messages),
                                                        std::make_unique<detail::Completion>()));
}

}  // namespace funcol
