// Not part of the API.
#pragma once

#include <utility>

namespace funcol::detail {

// One share of an object that counts its own shares, through retain(T*) and release(T*). Unlike
// shared_ptr, a Ref lets the object tell with acquire ordering that a share is the only one.
template <class T>
class Ref {
 public:
  constexpr Ref() = default;
  // Takes over a share that was already counted.
  static Ref adopt(T* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref share(T* object) {
    if (object != nullptr) retain(object);
    return adopt(object);
  }

  constexpr Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) retain(object_);
  }
  constexpr Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  constexpr Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  constexpr ~Ref() {
    if (object_ != nullptr) release(object_);
  }

  constexpr T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  constexpr explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace funcol::detail
