// The backend's life, and its messages.
#include "backend.h"

#include <algorithm>
#include <exception>

#include "ops/composite.h"

namespace funcol::python {

const at::Tensor& only(const std::vector<at::Tensor>& tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "funcol: a rank passes one tensor here, not ",
                    tensors.size());
  return tensors[0];
}

TorchBackend::TorchBackend(std::shared_ptr<TorchGroup> group)
    : c10d::Backend(group->ranks().rank(), group->ranks().size()),
      group_(std::move(group)),
      timeout_(absl::ToChronoMilliseconds(group_->ranks().timeout())) {
  init();
}

TorchBackend::~TorchBackend() {
  try {
    TorchBackend::shutdown();
  } catch (const std::exception&) {
    // A destructor cannot pass a handler's exception on, so the next Python code raises one.
    PyErr_SetInterrupt();
  }
}

c10::intrusive_ptr<c10d::Backend::Options> TorchBackend::getBackendOptions() {
  return c10::make_intrusive<Options>(kBackendName, timeout_.load(std::memory_order_relaxed));
}

void TorchBackend::setTimeout(std::chrono::milliseconds timeout) {
  timeout_.store(timeout, std::memory_order_relaxed);
}

c10d::ErrorType TorchBackend::getError() {
  const absl::Status status = group_->ranks().status();
  if (status.ok()) return c10d::ErrorType::SUCCESS;
  return absl::IsDeadlineExceeded(status) ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

void TorchBackend::abort() {
  if (const std::optional<ProcessGroup> ranks = group_->find_ranks()) {
    const SourceLocation where = caller();
    ranks->abort(c10::str("abort() was called at ", where.file(), ":", where.line()));
  }
  group_->close(TorchGroup::kLimitAfterFailure);
}

void TorchBackend::shutdown() {
  group_->close(is_handling_exception() ? TorchGroup::kLimitAfterFailure
                                        : absl::InfiniteDuration());
}

c10::intrusive_ptr<c10d::Backend> TorchBackend::split(
    const c10::intrusive_ptr<c10d::Store>& /*store*/, const std::vector<int>& ranks,
    const c10::intrusive_ptr<Options>& options) {
  if (std::ranges::count(ranks, getRank()) == 0) return nullptr;
  return c10::make_intrusive<TorchBackend>(
      group_->subgroup(options->group_name, ranks, absl::FromChrono(options->timeout)));
}

TorchBackend::Context TorchBackend::prepare(std::chrono::milliseconds timeout) {
  if (timeout == c10d::kUnsetTimeout) timeout = timeout_.load(std::memory_order_relaxed);
  return {group_->ranks(), caller(), absl::FromChrono(timeout)};
}

TorchBackend::Context TorchBackend::prepare(const c10d::ReduceScatterOptions& options) {
  Context context = prepare(options.timeout);
  if (options.asyncOp) context.operands->copy_inputs();
  return context;
}

Work TorchBackend::Context::compare(const char* name, std::string arguments) const {
  return detail::compare_arguments(ranks, {detail::CallName(name), options(), where},
                                   std::move(arguments));
}

c10::intrusive_ptr<TorchWork> TorchBackend::make_work(TorchWork::Description description) {
  const uint64_t sequence = calls_.fetch_add(1, std::memory_order_relaxed) + 1;
  return c10::make_intrusive<TorchWork>(group_, getRank(), sequence, std::move(description));
}

// Messages have an order of their own, so they need not wait for the callbacks.
TorchBackend::WorkPointer TorchBackend::send(Tensors& tensors, int destination, int tag) {
  const Context context = prepare();
  const BufferSend message{context.operands->input(only(tensors)), destination, tag};
  const auto work = make_work({c10d::OpType::SEND, "funcol:send", tensors});
  const WithoutGil released;
  const Work sent = context.ranks.send(message, context.message_options(), context.where);
  group_->track(sent);
  work->begin(sent);
  return work;
}

TorchBackend::WorkPointer TorchBackend::recv(Tensors& tensors, int source, int tag) {
  const Context context = prepare();
  const BufferRecv message{.output = context.operands->in_place(only(tensors)),
                           .source = source,
                           .tag = tag,
                           .may_be_shorter = true,
                           .envelope = std::make_shared<Envelope>()};
  const bool any = source == kAnyRank;
  const auto work =
      make_work({any ? c10d::OpType::RECVANYSOURCE : c10d::OpType::RECV,
                 any ? "funcol:recvAnySource" : "funcol:recv", tensors, tensors, message.envelope});
  const WithoutGil released;
  work->begin(context.operands->with_results(
      context.ranks.recv(message, context.message_options(), context.where)));
  return work;
}

}  // namespace funcol::python
