#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "funcol/process_group/work.h"
#include "runtime/callback_scope.h"
#include "runtime/keep_alive.h"
#include "runtime/observer.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {
namespace {

using KeepAlives = std::vector<std::shared_ptr<const KeepAlive>>;

// Keeps the groups of several inputs alive, each once. A waiting thread drives only the first
// group's engine; other engines are driven by their own progress threads.
class JointKeepAlive final : public KeepAlive {
 public:
  JointKeepAlive(Engine& engine, KeepAlives groups)
      : KeepAlive(engine), groups_(std::move(groups)) {}

  const KeepAlives& groups() const { return groups_; }

 private:
  KeepAlives groups_;
};

void keep_distinct(KeepAlives& keep_alives) {
  std::ranges::sort(keep_alives);
  keep_alives.erase(std::unique(keep_alives.begin(), keep_alives.end()), keep_alives.end());
}

// A JointKeepAlive holds no other JointKeepAlive, so a chain of futures keeps none of its history.
std::shared_ptr<const KeepAlive> join_keep_alives(KeepAlives keep_alives) {
  std::erase(keep_alives, nullptr);
  if (keep_alives.empty()) return nullptr;
  Engine& engine = keep_alives.front()->engine();
  keep_distinct(keep_alives);
  if (keep_alives.size() == 1) return keep_alives.front();
  KeepAlives groups;
  for (const std::shared_ptr<const KeepAlive>& keep_alive : keep_alives) {
    if (const auto* joint = dynamic_cast<const JointKeepAlive*>(keep_alive.get())) {
      groups.insert(groups.end(), joint->groups().begin(), joint->groups().end());
    } else {
      groups.push_back(keep_alive);
    }
  }
  keep_distinct(groups);
  return std::make_shared<JointKeepAlive>(engine, std::move(groups));
}

class Continuation {
 public:
  Continuation(absl::Span<const Work> inputs, Completion* result, absl::AnyInvocable<Work()> body)
      : outcomes_(inputs.size()),
        awaited_(inputs.size() + 1),
        result_(result),
        body_(std::move(body)) {
    inputs_.reserve(inputs.size());
    for (const Work& input : inputs) inputs_.push_back(WorkAccess::completion(input));
  }

  // Whoever arrives last runs the body, and gets the KeepAlive of the Work that the body returned.
  std::shared_ptr<const KeepAlive> arrive() {
    return awaited_.fetch_sub(1, std::memory_order_acq_rel) == 1 ? run() : nullptr;
  }
  void arrive(size_t input, absl::Status outcome) {
    outcomes_[input] = std::move(outcome);
    arrive();
  }

 private:
  std::shared_ptr<const KeepAlive> run() {
    const CallbackScope scope;
    const auto failure = std::find_if(outcomes_.begin(), outcomes_.end(),
                                      [](const absl::Status& outcome) { return !outcome.ok(); });
    const ErrorHandle passed_on(failure != outcomes_.end() ? *failure : absl::OkStatus());
    inputs_.clear();
    if (failure != outcomes_.end() || !body_) {
      body_ = nullptr;
      result_->finish(failure != outcomes_.end() ? *failure : absl::OkStatus());
      return nullptr;
    }
    Work next = call_body();
    body_ = nullptr;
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

  Work call_body() {
    Work next;
    try {
      next = body_();
    } catch (const std::exception& error) {
      next = finished_work(absl::UnknownError(text("a continuation threw: ", error.what())));
    } catch (...) {
      next = finished_work(absl::UnknownError("a continuation threw"));
    }
    return next;
  }

  // Held so that the inputs do not count as dropped.
  std::vector<Ref<Completion>> inputs_;
  std::vector<absl::Status> outcomes_;
  // Counts the inputs and `continue_after` itself. acq_rel shows every outcome to the last arrival.
  std::atomic<size_t> awaited_;
  Completion* result_;
  absl::AnyInvocable<Work()> body_;
};

}  // namespace

Work continue_after(absl::Span<const Work> inputs, std::unique_ptr<Completion> result,
                    absl::AnyInvocable<Work()> body) {
  auto completion = Ref<Completion>::adopt(result.release());
  const auto continuation =
      std::make_shared<Continuation>(inputs, completion.get(), std::move(body));
  KeepAlives keep_alives;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Completion* input = WorkAccess::completion(inputs[index]).get();
    // Work that has succeeded needs its group no more.
    if (input != nullptr && !(input->ready() && input->status().ok())) {
      keep_alives.push_back(WorkAccess::keep_alive(inputs[index]));
    }
    if (input == nullptr) {
      continuation->arrive(index, empty_work_error());
    } else {
      if (Observer::any()) Observer::tell_use(*input, absl::ZeroDuration());
      input->on_ready(
          [continuation, index, input] { continuation->arrive(index, input->status()); },
          completion.get());
    }
  }
  keep_alives.push_back(continuation->arrive());
  std::shared_ptr<const KeepAlive> keep_alive = join_keep_alives(std::move(keep_alives));
  if (keep_alive != nullptr) keep_alive->wake_after(*completion);
  return WorkAccess::make(std::move(completion), std::move(keep_alive));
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

}  // namespace funcol::detail
