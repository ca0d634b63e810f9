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
class Message final : public TensorCall {
 public:
  Message(const Call& call, Operand tensor, bool sending)
      : TensorCall(call, Inputs(std::move(tensor))), sending_(sending) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    deliver(transfer);
    return false;
  }

 private:
  absl::Status infer() override {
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
                                      const Options& options, SourceLocation where) {
  return std::make_unique<Message>(Call(kRecv, options, where), Tensor::meta(shape, dtype, device),
                                   false);
}

template <class T>
void add_verdicts(absl::Status& peers, absl::Status& verdict,
                  const std::vector<PreparedCall<T>>& calls, int size) {
  for (const PreparedCall<T>& prepared : calls) {
    peers.Update(refuse(prepared.call->call(), prepared.route.check(size)));
    verdict.Update(prepared.verdict);
  }
}

template <class T>
std::vector<Future<T>> launch_all(const ProcessGroup& group, std::vector<PreparedCall<T>>& calls,
                                  const absl::Status& verdict) {
  std::vector<Future<T>> futures;
  futures.reserve(calls.size());
  for (PreparedCall<T>& prepared : calls) {
    prepared.verdict = verdict;
    futures.push_back(prepared.launch(group));
  }
  return futures;
}

// The received tensors, once the sends have finished too. Their shapes are known from the start.
Future<std::vector<Tensor>> join(const std::vector<Future<void>>& sent,
                                 const std::vector<Future<Tensor>>& received, bool accepted) {
  auto state = std::make_unique<FutureState<std::vector<Tensor>>>();
  std::vector<Work> works;
  works.reserve(sent.size() + received.size());
  for (const Future<void>& future : sent) works.push_back(FutureAccess::work(future));
  state->value.emplace();
  for (const Future<Tensor>& future : received) {
    works.push_back(FutureAccess::work(future));
    const auto& source = static_cast<FutureState<Tensor>&>(*WorkAccess::completion(works.back()));
    if (accepted) state->value->push_back(*source.value);
  }
  state->shapes_known = accepted;
  return FutureAccess::make<std::vector<Tensor>>(after_all(works, std::move(state)));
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
  return detail::start<Tensor>(group,
                               detail::receiving(shape, dtype, options.device, options, where),
                               Route::recv_from(source));
}

Future<std::vector<Tensor>> exchange(std::vector<Send> sends, const std::vector<Recv>& recvs,
                                     const Group& group, const ExchangeOptions& options,
                                     SourceLocation where) {
  using Result = Future<std::vector<Tensor>>;
  if (!group.process_group().ok()) return Result(group.process_group().status());
  const ProcessGroup& ranks = *group.process_group();
  if (absl::Status health = ranks.status(); !health.ok()) return Result(std::move(health));

  std::vector<detail::PreparedCall<void>> outgoing;
  outgoing.reserve(sends.size());
  for (Send& message : sends) {
    outgoing.emplace_back(ranks, detail::sending(std::move(message.tensor), options, where),
                          Route::send_to(message.destination));
  }
  std::vector<detail::PreparedCall<Tensor>> incoming;
  incoming.reserve(recvs.size());
  for (const Recv& message : recvs) {
    incoming.emplace_back(
        ranks, detail::receiving(message.shape, message.dtype, message.device, options, where),
        Route::recv_from(message.source));
  }
  absl::Status peers;
  absl::Status verdict;
  detail::add_verdicts(peers, verdict, outgoing, ranks.size());
  detail::add_verdicts(peers, verdict, incoming, ranks.size());
  if (!peers.ok()) return Result(std::move(peers));
  const std::vector<Future<void>> sent = detail::launch_all(ranks, outgoing, verdict);
  return detail::join(sent, detail::launch_all(ranks, incoming, verdict), verdict.ok());
}

}  // namespace funcol
