#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace funcol::detail {

template <class Signature>
class UniqueFunction;

// Holds any callable, also one that cannot be copied. It stands in for std::move_only_function,
// which needs C++23, and for absl::AnyInvocable, which Ubuntu 22.04's Abseil lacks.
template <class Result, class... Arguments>
class UniqueFunction<Result(Arguments...)> {
 public:
  UniqueFunction() = default;
  UniqueFunction(std::nullptr_t) {}

  // A null pointer, or an empty function of another type, gives an empty function.
  template <class Given, class Callable = std::decay_t<Given>>
    requires(!std::is_same_v<Callable, UniqueFunction> &&
             std::is_invocable_r_v<Result, Callable&, Arguments...>)
  UniqueFunction(Given&& given) {
    if constexpr (std::is_convertible_v<std::nullptr_t, Callable> &&
                  !std::is_function_v<std::remove_reference_t<Given>>) {
      if (!given) return;
    }
    if constexpr (kFits<Callable>) {
      ::new (storage_) Callable(std::forward<Given>(given));
    } else {
      ::new (storage_) Callable*(new Callable(std::forward<Given>(given)));
    }
    call_ = &call<Callable>;
    relocate_ = &relocate<Callable>;
  }

  // Moving leaves `other` empty.
  UniqueFunction(UniqueFunction&& other) noexcept { take(other); }
  UniqueFunction& operator=(UniqueFunction&& other) noexcept {
    // The old callable may own `other`.
    UniqueFunction incoming(std::move(other));
    clear();
    take(incoming);
    return *this;
  }
  ~UniqueFunction() { clear(); }

  explicit operator bool() const { return call_ != nullptr; }
  bool operator==(std::nullptr_t) const { return call_ == nullptr; }

  // The function must not be empty.
  Result operator()(Arguments... arguments) {
    return call_(storage_, std::forward<Arguments>(arguments)...);
  }

 private:
  static constexpr size_t kInlineBytes = 2 * sizeof(void*);
  // For any other callable, the storage holds a pointer.
  template <class Callable>
  static constexpr bool kFits =
      sizeof(Callable) <= kInlineBytes && std::is_nothrow_move_constructible_v<Callable>;

  template <class Callable>
  static Callable& held_in(void* storage) {
    if constexpr (kFits<Callable>) {
      return *std::launder(static_cast<Callable*>(storage));
    } else {
      return **std::launder(static_cast<Callable**>(storage));
    }
  }

  template <class Callable>
  static Result call(void* storage, Arguments&&... arguments) {
    return static_cast<Result>(
        std::invoke(held_in<Callable>(storage), std::forward<Arguments>(arguments)...));
  }

  // Moves the callable to the storage `to`, or destroys it if `to` is null.
  template <class Callable>
  static void relocate(void* from, void* to) noexcept {
    Callable& callable = held_in<Callable>(from);
    if constexpr (kFits<Callable>) {
      if (to != nullptr) ::new (to) Callable(std::move(callable));
      callable.~Callable();  // NOLINT(bugprone-use-after-move)
    } else if (to != nullptr) {
      ::new (to) Callable*(std::addressof(callable));
    } else {
      delete std::addressof(callable);
    }
  }

  void take(UniqueFunction& other) noexcept {
    call_ = std::exchange(other.call_, nullptr);
    relocate_ = other.relocate_;
    if (call_ != nullptr) relocate_(other.storage_, storage_);
  }

  void clear() noexcept {
    if (std::exchange(call_, nullptr) != nullptr) relocate_(storage_, nullptr);
  }

  alignas(kInlineBytes) std::byte storage_[kInlineBytes];
  Result (*call_)(void*, Arguments&&...) = nullptr;
  void (*relocate_)(void*, void*) noexcept = nullptr;
};

}  // namespace funcol::detail
