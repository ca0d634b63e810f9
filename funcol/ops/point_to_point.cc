#include "funcol/point_to_point.h"

#include <algorithm>
#include <memory>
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
class MessageOp final : public TensorOp {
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

 private:
  void fill_envelope() const {
    if (envelope_ != nullptr) *envelope_ = {peer_, inputs()[0].numel};
  }

  std::unique_ptr<TensorOp> copy() const override {
    auto copied = std::make_unique<MessageOp>(*this);
    copied->envelope_ = nullptr;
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

  bool reads_inputs() const override { return sending_; }
  std::string arguments() const override {
    if (skipped_ == 0) return inputs().describe();
    return text(inputs().describe(), ", after ", skipped_, " refused",
                skipped_ == 1 ? " exchange" : " exchanges");
  }

  bool sending_;
  int peer_;
  Communicator* group_;
  // As Communicator::skipped_exchanges.
  int skipped_;
  std::shared_ptr<Envelope> envelope_;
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

std::unique_ptr<TensorOp> message_op(const Group& group, Route route, const Call& call,
                                     Operand tensor, std::shared_ptr<Envelope> envelope = nullptr) {
  const absl::StatusOr<ProcessGroup>& ranks = group.process_group();
  return std::make_unique<MessageOp>(call, std::move(tensor),
                                     ranks.ok() ? &communicator_of(*ranks) : nullptr, route,
                                     std::move(envelope));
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
  // The list holds the very tensors that the receives fill in, so its shapes are known at once.
  auto received = std::make_unique<detail::FutureState<std::vector<Tensor>>>();
  received->value.emplace();
  for (const Recv& message : recvs) {
    const Route route = Route::recv_from(message.source);
    const Call call = Call(kRecv, options, where).tagged(message.tag);
    Operand x =
        with_wrapper(Tensor::meta(message.shape, message.dtype, message.device), message.wrapper);
    messages.push_back(detail::make_request<Tensor>(
        ranks, message_op(group, route, call, std::move(x), message.envelope), route));
    const auto& result = static_cast<detail::FutureState<Tensor>&>(*messages.back().result);
    if (result.shapes_known) received->value->push_back(*result.value);
  }
  detail::note_if_skipped(detail::communicator_of(ranks), messages);
  received->shapes_known = received->value->size() == recvs.size();
  return detail::FutureAccess::make<std::vector<Tensor>>(
      submit_together(ranks, std::move(messages), std::move(received)));
}

}  // namespace funcol
