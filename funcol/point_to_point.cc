#include "funcol/point_to_point.h"

#include <memory>
#include <string>
#include <utility>

#include "base/status.h"
#include "tensor_call.h"

namespace funcol {
namespace detail {
namespace {

constexpr CallName kSend("send", "message");
constexpr CallName kRecv("recv", "message");

// One end of a message. A receiver's input is a meta tensor of what it expects.
class Message final : public CopyableCall<Message> {
 public:
  Message(const Call& call, Operand tensor, bool sending)
      : CopyableCall(call, Inputs(std::move(tensor))), sending_(sending) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    deliver(transfer);
    return false;
  }

 private:
  absl::Status infer() override {
    begin_results();
    return sending_ ? absl::OkStatus() : add_result(inputs()[0].shape, inputs()[0].dtype);
  }

  void plan(Transfer& transfer) override {
    const TensorState& tensor = inputs()[0];
    transfer.reset(Pattern::kPermute);
    transfer.fingerprint = call().hash().add(tensor.dtype).add_all(tensor.shape).value();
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
  std::string arguments() const override { return inputs().describe(); }

  bool sending_;
};

template <class Options>
std::unique_ptr<TensorCall> sending(Operand tensor, const Options& options, SourceLocation where) {
  return std::make_unique<Message>(Call(kSend, options, where), std::move(tensor), true);
}

template <class Options>
std::unique_ptr<TensorCall> receiving(Dims shape, DType dtype, Device device,
                                      const std::shared_ptr<const Wrapper>& wrapper,
                                      const Options& options, SourceLocation where) {
  absl::StatusOr<Tensor> expected = Tensor::meta(shape, dtype, device);
  if (expected.ok()) attach_wrapper(*expected, wrapper);
  return std::make_unique<Message>(Call(kRecv, options, where), std::move(expected), false);
}

}  // namespace
}  // namespace detail

using detail::Route;

Future<void> send(Operand x, int destination, const Group& group, const SendOptions& options,
                  SourceLocation where) {
  return detail::start<void>(group, detail::sending(std::move(x), options, where),
                             Route::send_to(destination));
}

Future<Tensor> recv(Dims shape, DType dtype, int source, const Group& group,
                    const RecvOptions& options, SourceLocation where) {
  return detail::start<Tensor>(
      group, detail::receiving(shape, dtype, options.device, options.wrapper, options, where),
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
    messages.push_back(detail::make_request<void>(
        ranks, detail::sending(std::move(message.tensor), options, where),
        Route::send_to(message.destination)));
  }
  // It has the very tensors that the receives fill in, so their shapes are known from the start.
  auto received = std::make_unique<detail::FutureState<std::vector<Tensor>>>();
  received->value.emplace();
  for (const Recv& message : recvs) {
    messages.push_back(
        detail::make_request<Tensor>(ranks,
                                     detail::receiving(message.shape, message.dtype, message.device,
                                                       message.wrapper, options, where),
                                     Route::recv_from(message.source)));
    const auto& result = static_cast<detail::FutureState<Tensor>&>(*messages.back().result);
    if (result.shapes_known) received->value->push_back(*result.value);
  }
  received->shapes_known = received->value->size() == recvs.size();
  return detail::FutureAccess::make<std::vector<Tensor>>(
      launch_together(ranks, std::move(messages), std::move(received)));
}

}  // namespace funcol
