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
class MessageOp final : public Copyable<MessageOp> {
 public:
  MessageOp(const Call& call, Operand tensor, bool sending, int skipped)
      : Copyable(call, Inputs(std::move(tensor)), {Pattern::kPermute}),
        sending_(sending),
        skipped_(skipped) {}

 private:
  absl::Status infer() override {
    begin_results();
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
  // As Communicator::skipped_exchanges.
  int skipped_;
};

void note_if_skipped(Communicator& group, const std::vector<Request>& messages) {
  const auto exists = [&](const Request& message) {
    return message.route.check(group.size()).ok();
  };
  if (std::ranges::all_of(messages, exists)) return;
  std::set<int> peers;
  for (const Request& message : messages) {
    if (exists(message)) peers.insert(message.route.peer);
  }
  for (const int peer : peers) group.note_skipped_exchange(peer);
}

template <class Options>
std::unique_ptr<TensorOp> message_op(const Group& group, Route route, Operand tensor,
                                     const Options& options, SourceLocation where) {
  const bool sending = route.kind == Route::Kind::kSend;
  const absl::StatusOr<ProcessGroup>& ranks = group.process_group();
  const int skipped = ranks.ok() ? communicator_of(*ranks).skipped_exchanges(route.peer) : 0;
  return std::make_unique<MessageOp>(Call(sending ? kSend : kRecv, options, where),
                                     std::move(tensor), sending, skipped);
}

}  // namespace
}  // namespace detail

using detail::message_op;
using detail::Route;
using detail::with_wrapper;

Future<void> send(Operand x, int destination, const Group& group, const SendOptions& options,
                  SourceLocation where) {
  const Route route = Route::send_to(destination);
  return detail::start<void>(group, message_op(group, route, std::move(x), options, where), route);
}

Future<Tensor> recv(Dims shape, DType dtype, int source, const Group& group,
                    const RecvOptions& options, SourceLocation where) {
  const Route route = Route::recv_from(source);
  Operand x = with_wrapper(Tensor::meta(shape, dtype, options.device), options.wrapper);
  return detail::start<Tensor>(group, message_op(group, route, std::move(x), options, where),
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
    messages.push_back(detail::make_request<void>(
        ranks, message_op(group, route, std::move(message.tensor), options, where), route));
  }
  // The list holds the very tensors that the receives fill in, so its shapes are known at once.
  auto received = std::make_unique<detail::FutureState<std::vector<Tensor>>>();
  received->value.emplace();
  for (const Recv& message : recvs) {
    const Route route = Route::recv_from(message.source);
    Operand x =
        with_wrapper(Tensor::meta(message.shape, message.dtype, message.device), message.wrapper);
    messages.push_back(detail::make_request<Tensor>(
        ranks, message_op(group, route, std::move(x), options, where), route));
    const auto& result = static_cast<detail::FutureState<Tensor>&>(*messages.back().result);
    if (result.shapes_known) received->value->push_back(*result.value);
  }
  detail::note_if_skipped(detail::communicator_of(ranks), messages);
  received->shapes_known = received->value->size() == recvs.size();
  return detail::FutureAccess::make<std::vector<Tensor>>(
      submit_together(ranks, std::move(messages), std::move(received)));
}

}  // namespace funcol
