#include "funcol/point_to_point.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/status.h"
#include "ops/tensor_op.h"

namespace funcol {
namespace detail {
namespace {

constexpr CallName kSend("send", "message");
constexpr CallName kRecv("recv", "message");

// One end of a message. A receiver's input is a meta tensor of what it expects.
class MessageOp : public TensorOp {
 public:
  // `group` is null if the call is refused for its group.
  MessageOp(const Call& call, Operand tensor, Communicator* group, Route route,
            std::shared_ptr<Envelope> envelope)
      : TensorOp(call, Inputs(std::move(tensor)), {Pattern::kPermute}),
        sending_(route.kind == Route::Kind::kSend),
        peer_(route.peer),
        group_(group),
        skipped_(group != nullptr ? group->skipped_exchanges(route.peer) : 0),
        envelope_(std::move(envelope)) {}

  void accept(int source, int64_t /*bytes*/) override {
    if (std::exchange(peer_, source) == kAnyRank) skipped_ = group_->skipped_exchanges(source);
    fill_envelope();
  }

  std::optional<MessageShape> message_shape() const override {
    if (!inputs().shapes_known() || inputs().size() == 0) return std::nullopt;
    return MessageShape{inputs()[0].dtype, inputs()[0].shape};
  }

 protected:
  void fill_envelope() const {
    if (envelope_ != nullptr) *envelope_ = {peer_, inputs()[0].numel};
  }
  void drop_envelope() { envelope_ = nullptr; }

  std::unique_ptr<TensorOp> copy() const override {
    auto copied = std::make_unique<MessageOp>(*this);
    copied->drop_envelope();
    return copied;
  }

  absl::Status infer() override {
    begin_results();
    fill_envelope();
    return sending_ ? absl::OkStatus() : add_result(inputs()[0].shape, inputs()[0].dtype);
  }

  void plan(Transfer& transfer) override {
    const TensorState& tensor = inputs()[0];
    collective().begin(transfer, tensor.dtype);
    transfer.fingerprint =
        call().hash().add(skipped_).add(tensor.dtype).add_all(tensor.shape).value();
    transfer.set_message_ends(sending_);
    transfer.makes_result = true;
    transfer.result_bytes = tensor.nbytes();
    if (sending_) {
      transfer.input.add(whole_view(tensor));
    } else {
      transfer.output.add(View::contiguous(nullptr, tensor.nbytes()));
    }
  }

 private:
  bool reads_inputs() const override { return sending_; }
  std::string arguments() const override {
    std::string tensor = awaits_shape() ? describe_any_shape() : inputs().describe();
    if (skipped_ == 0) return tensor;
    return text(tensor, ", after ", skipped_, " refused",
                skipped_ == 1 ? " exchange" : " exchanges");
  }

  bool sending_;
  int peer_;
  Communicator* group_;
  // As Communicator::skipped_exchanges.
  int skipped_;
  std::shared_ptr<Envelope> envelope_;
};

// A receive that takes its shape and dtype from the send. Until then its input gives only the
// device and the wrapper.
class AnyShapeRecvOp final : public MessageOp {
 public:
  using MessageOp::MessageOp;

  // The tensor that will be the result. Nothing may read it until the receive has its value.
  const Tensor& early_result() {
    if (!result_) result_ = meta_like(state_of(Tensor()));
    return *result_;
  }

  bool awaits_shape() const override { return awaits_shape_; }

  void accept_shape(const MessageShape& shape) override {
    if (!awaits_shape_) return;
    absl::StatusOr<Tensor> like = with_wrapper(
        Tensor::meta(shape.lengths, shape.dtype, inputs()[0].device), inputs()[0].wrapper);
    // A shape that no tensor can have is left to disagree.
    if (!like.ok()) return;
    awaits_shape_ = false;
    replace_input(*std::move(like));
    fill_envelope();
    Tensor result = early_result();
    result_.reset();
    set_dense_layout(result, inputs()[0]);
    add_result(std::move(result), &inputs()[0]);
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    // Only a dry run gets here without a shape.
    accept_shape({DType::kFloat32, {0}});
    return MessageOp::resume(transfer);
  }

  DryRunResult dry_run(const Communicator& /*group*/) override { return {}; }

 private:
  std::unique_ptr<TensorOp> copy() const override {
    auto copied = std::make_unique<AnyShapeRecvOp>(*this);
    copied->drop_envelope();
    copied->result_.reset();
    return copied;
  }

  absl::Status infer() override { return absl::OkStatus(); }

  void plan(Transfer& transfer) override {
    MessageOp::plan(transfer);
    if (!awaits_shape_) return;
    transfer.fingerprint = call().variant().hash().value();
    // A GPU cannot launch the receive before the check has brought its shape.
    transfer.check_first = true;
  }

  bool awaits_shape_ = true;
  std::optional<Tensor> result_;
};

void note_if_skipped(Communicator& group, const std::vector<Request>& messages) {
  const auto exists = [&](const Request& message) {
    return message.route.check(group.size()).ok();
  };
  if (std::ranges::all_of(messages, exists)) return;
  std::set<int> peers;
  for (const Request& message : messages) {
    if (exists(message) && !message.route.from_any_rank()) peers.insert(message.route.peer);
  }
  for (const int peer : peers) group.note_skipped_exchange(peer);
}

template <class Op = MessageOp>
std::unique_ptr<Op> message_op(const Group& group, Route route, const Call& call, Operand tensor,
                               std::shared_ptr<Envelope> envelope = nullptr) {
  const absl::StatusOr<ProcessGroup>& ranks = group.process_group();
  return std::make_unique<Op>(call, std::move(tensor),
                              ranks.ok() ? &communicator_of(*ranks) : nullptr, route,
                              std::move(envelope));
}

std::unique_ptr<AnyShapeRecvOp> any_shape_op(const Group& group, const Call& call,
                                             const Recv& message) {
  return message_op<AnyShapeRecvOp>(
      group, Route::recv_from(message.source), call,
      with_wrapper(Tensor::meta({0}, DType::kFloat32, message.device), message.wrapper),
      message.envelope);
}

}  // namespace
}  // namespace detail

using detail::Call;
using detail::kRecv;
using detail::kSend;
using detail::message_op;
using detail::Route;
using detail::with_wrapper;

Future<void> send(Operand x, int destination, const Group& group, const SendOptions& options,
                  SourceLocation where) {
  const Route route = Route::send_to(destination);
  return detail::start<void>(
      group, message_op(group, route, Call(kSend, options, where), std::move(x)), route);
}

Future<Tensor> recv(Dims shape, DType dtype, int source, const Group& group,
                    const RecvOptions& options, SourceLocation where) {
  const Route route = Route::recv_from(source);
  Operand x = with_wrapper(Tensor::meta(shape, dtype, options.device), options.wrapper);
  return detail::start<Tensor>(
      group, message_op(group, route, Call(kRecv, options, where), std::move(x), options.envelope),
      route);
}

Future<Tensor> recv(int source, const Group& group, const RecvOptions& options,
                    SourceLocation where) {
  const Recv message{.source = source,
                     .device = options.device,
                     .wrapper = options.wrapper,
                     .envelope = options.envelope};
  return detail::start<Tensor>(group,
                               detail::any_shape_op(group, Call(kRecv, options, where), message),
                               Route::recv_from(source));
}

Future<std::vector<Tensor>> exchange(std::vector<Send> sends, const std::vector<Recv>& recvs,
                                     const Group& group, const ExchangeOptions& options,
                                     SourceLocation where) {
  using Result = Future<std::vector<Tensor>>;
  if (!group.process_group().ok()) return Result(group.process_group().status());
  const ProcessGroup& ranks = *group.process_group();

  std::vector<detail::Request> messages;
  messages.reserve(sends.size() + recvs.size());
  for (Send& message : sends) {
    const Route route = Route::send_to(message.destination);
    const Call call = Call(kSend, options, where).tagged(message.tag);
    messages.push_back(detail::make_request<void>(
        ranks, message_op(group, route, call, std::move(message.tensor)), route));
  }
  // The list holds the very tensors that the receives fill in, so it has its shapes when they do.
  auto received = std::make_unique<detail::FutureState<std::vector<Tensor>>>();
  received->value.emplace();
  for (const Recv& message : recvs) {
    const Route route = Route::recv_from(message.source);
    const Call call = Call(kRecv, options, where).tagged(message.tag);
    if (message.any_shape) {
      auto op = detail::any_shape_op(group, call, message);
      received->value->push_back(op->early_result());
      messages.push_back(detail::make_request<Tensor>(ranks, std::move(op), route));
      continue;
    }
    Operand x =
        with_wrapper(Tensor::meta(message.shape, message.dtype, message.device), message.wrapper);
    messages.push_back(detail::make_request<Tensor>(
        ranks, message_op(group, route, call, std::move(x), message.envelope), route));
    const auto& result = static_cast<detail::FutureState<Tensor>&>(*messages.back().result);
    if (result.shapes_known) received->value->push_back(*result.value);
  }
  detail::note_if_skipped(detail::communicator_of(ranks), messages);
  received->shapes_known =
      received->value->size() == recvs.size() && std::ranges::none_of(recvs, &Recv::any_shape);
  received->on_host = std::ranges::all_of(recvs, &Device::is_cpu, &Recv::device);
  return detail::FutureAccess::make<std::vector<Tensor>>(
      submit_together(ranks, std::move(messages), std::move(received)));
}

}  // namespace funcol
