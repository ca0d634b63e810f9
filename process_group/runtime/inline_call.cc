#include "runtime/inline_call.h"

#include <utility>

namespace funcol::detail {

Work InlineCall::enqueue(std::unique_ptr<Operation> operation, std::unique_ptr<Completion> result) {
  operation->queued.completion = result.get();
  operation->queued.epoch = epoch_;
  operation->queued.progress = progress_;
  engine_.adopt(queue_, std::move(operation), step_);
  stage_ = Stage::kIdle;
  return WorkAccess::make(Ref<Completion>::adopt(result.release()), GroupAccess::handle(handle_));
}

void InlineCall::fail(const absl::Status& cause) {
  queue_.stop();
  group_.health().fail(cause);
}

}  // namespace funcol::detail
