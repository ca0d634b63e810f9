#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "funcol/process_group/work.h"
#include "runtime/callback_scope.h"
#include "runtime/group_handle.h"
#include "runtime/observer.h"
#include "runtime/uncollected_errors.h"

namespace funcol {
namespace detail {
namespace {

// Lists each group once and nests nothing, so a chain of futures keeps none of its history.
std::shared_ptr<const KeepAlive> join_keep_alives(KeepAlive::Groups keep_alives) {
  std::erase(keep_alives, nullptr);
  if (keep_alives.empty()) return nullptr;
  const std::shared_ptr<const KeepAlive>& first = keep_alives.front();
  if (std::ranges::count(keep_alives, first) == std::ssize(keep_alives)) return first;
  KeepAlive::Groups groups;
  for (const std::shared_ptr<const KeepAlive>& each : keep_alives) {
    if (each->groups().empty()) groups.push_back(each);
    groups.insert(groups.end(), each->groups().begin(), each->groups().end());
  }
  std::ranges::sort(groups);
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  return std::make_shared<KeepAlive>(first->engine(), std::move(groups));
}

class Continuation {
 public:
  // A continuation has at most one of these. `on_success` is as the body of `continue_after`.
  struct Body {
    UniqueFunction<Work()> on_success = nullptr;
    UniqueFunction<absl::Status(const absl::Status&)> on_outcome = nullptr;
  };

  Continuation(absl::Span<const Work> inputs, Completion* result, Body body)
      : awaited_(inputs.size() + 1), result_(result), body_(std::move(body)) {
    inputs_.reserve(inputs.size());
    for (const Work& input : inputs) inputs_.push_back(WorkAccess::completion(input));
  }

  // Whoever arrives last runs the body, and gets the KeepAlive of the Work that the body returned.
  std::shared_ptr<const KeepAlive> arrive() {
    return awaited_.fetch_sub(1, std::memory_order_acq_rel) == 1 ? run() : nullptr;
  }

 private:
  std::shared_ptr<const KeepAlive> run() {
    const CallbackScope scope;
    absl::Status failure;
    for (const Ref<Completion>& input : inputs_) {
      failure.Update(input ? input->status() : empty_work_error());
    }
    const ErrorHandle passed_on(failure);
    inputs_.clear();
    if (!body_.on_outcome && (!failure.ok() || !body_.on_success)) {
      body_ = {};
      result_->finish(std::move(failure));
      return nullptr;
    }
    Work next = call_body(failure);
    body_ = {};
    if (!WorkAccess::completion(next)) next = finished_work(empty_work_error());
    Ref<Completion> source = WorkAccess::completion(next);
    std::shared_ptr<const KeepAlive> keep_alive = WorkAccess::keep_alive(next);
    next = {};
    Completion& awaited = *source;
    awaited.on_ready(
        [result = result_, source = std::move(source)]() mutable {
          absl::Status outcome = source->status();
          if (outcome.ok()) result->take_value(*source);
          const ErrorHandle forwarded(outcome);
          source = {};
          result->finish(std::move(outcome));
        },
        result_);
    return keep_alive;
  }

  Work call_body(const absl::Status& outcome) {
    try {
      if (body_.on_success) return body_.on_success();
      absl::Status returned = body_.on_outcome(outcome);
      if (!outcome.ok() && returned != outcome) collect_error(outcome);
      return finished_work(std::move(returned));
    } catch (const std::exception& error) {
      return finished_work(absl::UnknownError(text("a continuation threw: ", error.what())));
    } catch (...) {
      return finished_work(absl::UnknownError("a continuation threw"));
    }
  }

  // Null for an empty Work. While they are held, the inputs do not count as dropped.
  std::vector<Ref<Completion>> inputs_;
  // Counts the inputs and `start_continuation` itself. acq_rel shows every outcome to the last
  // arrival.
  std::atomic<size_t> awaited_;
  Completion* result_;
  Body body_;
};

Work start_continuation(absl::Span<const Work> inputs, std::unique_ptr<Completion> result,
                        Continuation::Body body) {
  auto completion = Ref<Completion>::adopt(result.release());
  const auto continuation =
      std::make_shared<Continuation>(inputs, completion.get(), std::move(body));
  KeepAlive::Groups keep_alives;
  for (const Work& work : inputs) {
    Completion* input = WorkAccess::completion(work).get();
    if (input == nullptr) {
      continuation->arrive();
      continue;
    }
    // Work that has succeeded needs its group no more.
    const bool succeeded = input->ready() && input->status().ok();
    if (!succeeded) keep_alives.push_back(WorkAccess::keep_alive(work));
    if (Observer::any()) Observer::tell_use(*input, absl::ZeroDuration());
    input->on_ready([continuation] { continuation->arrive(); }, completion.get());
  }
  keep_alives.push_back(continuation->arrive());
  std::shared_ptr<const KeepAlive> keep_alive = join_keep_alives(std::move(keep_alives));
  if (keep_alive != nullptr) keep_alive->wake_after(*completion);
  return WorkAccess::make(std::move(completion), std::move(keep_alive));
}

}  // namespace

Work continue_after(absl::Span<const Work> inputs, std::unique_ptr<Completion> result,
                    UniqueFunction<Work()> body) {
  return start_continuation(inputs, std::move(result), {.on_success = std::move(body)});
}

Work present(const Work& source, std::unique_ptr<Completion> view) {
  auto presented = Ref<Completion>::adopt(view.release());
  const Ref<Completion>& origin = WorkAccess::completion(source);
  presented->set_origin(origin);
  presented->set_launch(origin->launch());
  origin->on_ready([to = presented.get(), from = origin.get()] { to->finish(from->status()); },
                   presented.get());
  const std::shared_ptr<const KeepAlive>& keep_alive = WorkAccess::keep_alive(source);
  if (keep_alive != nullptr) keep_alive->wake_after(*presented);
  return WorkAccess::make(std::move(presented), keep_alive);
}

}  // namespace detail

Work Work::then(detail::UniqueFunction<absl::Status(const absl::Status&)> continuation) const {
  return detail::start_continuation({this, 1}, std::make_unique<detail::Completion>(),
                                    {.on_outcome = std::move(continuation)});
}

}  // namespace funcol
