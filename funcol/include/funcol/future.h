#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "funcol/detail/future_state.h"
#include "funcol/process_group/work.h"
#include "funcol/tensor.h"

namespace funcol {

// A value or an error that is on its way. The work behind it finishes whether or not anyone waits,
// and until then the future keeps its group alive. Copies share the result, and any thread may use
// them. An error that no wait has given to a caller is written to standard error when the last
// future that holds the error goes.
template <class T>
class [[nodiscard]] Future {
  using State = detail::FutureState<T>;

 public:
  // absl::StatusOr<T>, or absl::Status for Future<void>.
  using Outcome = std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>>;

  // Stands for no work: it is ready, with kFailedPrecondition. A moved-from future is the same.
  Future() = default;
  // A future that is ready at once.
  explicit Future(Outcome outcome) {
    auto state = std::make_unique<State>();
    absl::Status status;
    if constexpr (std::is_void_v<T>) {
      status = std::move(outcome);
    } else if (outcome.ok()) {
      state->value = *std::move(outcome);
    } else {
      status = std::move(outcome).status();
    }
    work_ = detail::finished_work(std::move(status), std::move(state));
  }

  // Whether the work has finished, with a value or an error. Does not block.
  bool ready() const { return work_.ready(); }
  // Blocks until the work has finished, and gives its value or error. May be repeated.
  Outcome wait() const& { return outcome(work_.wait()); }
  // Also gives up this future's share of the result, so that writing to it need not copy.
  Outcome wait() && {
    const Future self = std::move(*this);
    absl::Status status = self.work_.wait();
    if constexpr (std::is_void_v<T>) {
      return status;
    } else {
      if (!status.ok()) return status;
      return self.state()->take();
    }
  }
  // As `wait`, but gives up with kDeadlineExceeded after `limit`. The work goes on.
  Outcome wait_for(absl::Duration limit) const { return outcome(work_.wait_for(limit)); }
  // The value, for use by later work on `stream`. For a call on a GPU it blocks only until the call
  // is enqueued; if the call fails later, funcol gives that error when it next reads the value. For
  // any other future this is `wait`.
  Outcome wait_on(Stream stream) const {
    Outcome result = outcome(work_.wait_on(stream));
    if constexpr (!std::is_void_v<T>) {
      if (result.ok()) detail::use_on(*result, stream);
    }
    return result;
  }

  // The result's shape and dtype, without waiting. Empty until the work has succeeded where the
  // inputs do not fix them. The shape is good as long as this future is.
  std::optional<Dims> shape() const
    requires std::same_as<T, Tensor>
  {
    const Tensor* tensor = detail::shaped_value(state());
    return tensor != nullptr ? std::optional(tensor->shape()) : std::nullopt;
  }
  std::optional<DType> dtype() const
    requires std::same_as<T, Tensor>
  {
    if (const Tensor* tensor = detail::shaped_value(state())) return tensor->dtype();
    return state() != nullptr ? state()->dtype : std::nullopt;
  }
  // As `shape()`, for one tensor of a list.
  std::optional<Dims> shape(size_t index) const
    requires std::same_as<T, std::vector<Tensor>>
  {
    const T* list = detail::shaped_value(state());
    if (list == nullptr || index >= list->size()) return std::nullopt;
    return (*list)[index].shape();
  }
  std::optional<DType> dtype(size_t index) const
    requires std::same_as<T, std::vector<Tensor>>
  {
    const T* list = detail::shaped_value(state());
    if (list == nullptr) return state() != nullptr ? state()->dtype : std::nullopt;
    return index < list->size() ? std::optional((*list)[index].dtype()) : std::nullopt;
  }

  // A future of what `function` makes of the value; an error skips it and is passed on. It may
  // return a value, nothing, a Status, a StatusOr or a Future, and an exception becomes kUnknown.
  //
  // `function` runs inside `then` if the work has finished. Otherwise it runs on the thread that
  // finishes the work: funcol's progress thread, or any thread of this rank that is waiting or
  // polling. Keep it short. Inside it, waiting for unfinished work is an error, and a collective is
  // refused: pass the future as an operand instead.
  template <class Function>
  auto then(Function function) const {
    auto body = [function = std::move(function),
                 source = detail::WorkAccess::completion(work_)]() mutable {
      if constexpr (std::is_void_v<T>) {
        return detail::call_for_future(function);
      } else {
        return detail::call_for_future(function, static_cast<State&>(*source).take());
      }
    };
    return detail::FutureAccess::after({&work_, 1}, std::move(body));
  }

 private:
  friend struct detail::FutureAccess;

  State* state() const { return static_cast<State*>(detail::WorkAccess::completion(work_).get()); }

  Outcome outcome(absl::Status status) const {
    if constexpr (std::is_void_v<T>) {
      return status;
    } else {
      if (!status.ok()) return status;
      return *state()->value;
    }
  }

  Work work_;
};

// Finishes when all of `futures` have, with their values in order or the first error among them.
// Gives Future<std::vector<T>>, or Future<void> for futures of void.
template <class T>
auto when_all(const std::vector<Future<T>>& futures) {
  std::vector<Work> inputs;
  std::vector<detail::Ref<detail::Completion>> sources;
  for (const Future<T>& future : futures) {
    inputs.push_back(detail::FutureAccess::work(future));
    sources.push_back(detail::WorkAccess::completion(inputs.back()));
  }
  return detail::FutureAccess::after(inputs, [sources = std::move(sources)] {
    if constexpr (std::is_void_v<T>) {
      return Future<void>(absl::OkStatus());
    } else {
      std::vector<T> values;
      values.reserve(sources.size());
      for (const auto& source : sources) {
        values.push_back(static_cast<detail::FutureState<T>&>(*source).take());
      }
      return Future<std::vector<T>>(std::move(values));
    }
  });
}

template <class T>
auto when_all(std::initializer_list<Future<T>> futures) {
  return when_all(std::vector<Future<T>>(futures));
}

// `when_all` for futures of different types. A future of void contributes a std::monostate.
template <class First, class... Rest>
auto when_all(const Future<First>& first, const Future<Rest>&... rest) {
  using Values = std::tuple<detail::ValueOf<First>, detail::ValueOf<Rest>...>;
  const Work inputs[] = {detail::FutureAccess::work(first), detail::FutureAccess::work(rest)...};
  auto takers =
      std::tuple(detail::FutureAccess::taker(first), detail::FutureAccess::taker(rest)...);
  return detail::FutureAccess::after(inputs, [takers = std::move(takers)] {
    return Future<Values>(
        std::apply([](const auto&... take) { return Values(take()...); }, takers));
  });
}

}  // namespace funcol
