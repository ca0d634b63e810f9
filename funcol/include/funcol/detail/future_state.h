// Not part of the API.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <concepts>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "funcol/process_group/detail/work_access.h"
#include "funcol/tensor.h"

namespace funcol {

template <class T>
class Future;

namespace detail {

template <class T>
using ValueOf = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

// What a future knows of its result early. Its fields are set before the future is handed out.
struct ResultMeta : Completion {
  // The value already holds the result's tensors, and only their storage is still to come.
  bool shapes_known = false;
  std::optional<DType> dtype;
  // Where the shapes are not known: the result is sure to be on the host.
  bool on_host = false;
};

template <class T>
struct FutureState final : ResultMeta {
  // For a consumer that will not look again.
  T take() {
    if constexpr (std::is_copy_constructible_v<T>) {
      if (consumers() > 1) return *value;
    }
    return *std::move(value);
  }
  void take_value(Completion& source) override { value = static_cast<FutureState&>(source).take(); }

  void drop_value() override { value.reset(); }

  std::optional<T> value;
};

template <>
struct FutureState<void> final : Completion {
  static std::monostate take() { return {}; }
};

// Whether the work's value has its storage: the work has succeeded, or is enqueued on a GPU.
inline bool has_value(const Completion& work) {
  return work.ready() ? work.status().ok() : work.enqueued();
}

// The value as soon as the shapes and dtypes in it may be read, and otherwise null.
template <class T>
const T* shaped_value(const FutureState<T>* state) {
  return state != nullptr && (state->shapes_known || has_value(*state)) ? &*state->value : nullptr;
}

// Tells the tensors in a future's value that `stream` uses them.
template <class T>
void use_on(const T& value, Stream stream) {
  if constexpr (requires { value.use_on(stream); }) {
    value.use_on(stream);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](const auto&... each) { (use_on(each, stream), ...); }, value);
  } else if constexpr (requires {
                         requires std::same_as<T, std::vector<typename T::value_type>>;
                       }) {
    for (const auto& each : value) use_on(each, stream);
  }
}

// The T of the Future<T> that a continuation's return type stands for.
template <class Returned>
struct Unwrapped : std::type_identity<Returned> {};
template <>
struct Unwrapped<absl::Status> : std::type_identity<void> {};
template <class T>
struct Unwrapped<absl::StatusOr<T>> : std::type_identity<T> {};
template <class T>
struct Unwrapped<Future<T>> : std::type_identity<T> {};

template <class Function, class... Arguments>
auto call_for_future(Function& function, Arguments&&... arguments) {
  using Returned = std::decay_t<std::invoke_result_t<Function&, Arguments...>>;
  using Result = Future<typename Unwrapped<Returned>::type>;
  if constexpr (std::is_void_v<Returned>) {
    function(std::forward<Arguments>(arguments)...);
    return Result(absl::OkStatus());
  } else {
    return Result(function(std::forward<Arguments>(arguments)...));
  }
}

struct FutureAccess {
  // `work` must complete a FutureState<T>.
  template <class T>
  static Future<T> make(Work work) {
    Future<T> future;
    future.work_ = std::move(work);
    return future;
  }

  template <class T>
  static const Work& work(const Future<T>& future) {
    return future.work_;
  }

  // Yields the future's value later, without keeping its group alive.
  template <class T>
  static auto taker(const Future<T>& future) {
    return [source = WorkAccess::completion(future.work_)] {
      return static_cast<FutureState<T>&>(*source).take();
    };
  }

  // The future that `body` returns, which runs once all of `inputs` have succeeded.
  template <class Body>
  static auto after(absl::Span<const Work> inputs, Body body) {
    using T = typename Unwrapped<std::invoke_result_t<Body&>>::type;
    return make<T>(continue_after(inputs, std::make_unique<FutureState<T>>(),
                                  [body = std::move(body)]() mutable { return body().work_; }));
  }
};

}  // namespace detail
}  // namespace funcol
