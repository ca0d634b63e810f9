#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace funcol::detail {

// A value that one thread at a time posts, and that any rank can read without the writer's help.
template <class T>
class SeqLock {
  static_assert(std::is_trivially_copyable_v<T>);
  static constexpr size_t kWords = (sizeof(T) + sizeof(uint64_t) - 1) / sizeof(uint64_t);

 public:
  void post(const T& value) {
    std::array<uint64_t, kWords> plain{};
    std::memcpy(plain.data(), &value, sizeof(T));
    const uint64_t version = version_.load(std::memory_order_relaxed) + 1;
    Copy& copy = copies_[version % 2];
    for (size_t word = 0; word < kWords; ++word) {
      copy[word].store(plain[word], std::memory_order_release);
    }
    version_.store(version, std::memory_order_release);
  }

  // Returns T{} if nothing was posted.
  T read() const {
    while (true) {
      const uint64_t version = version_.load(std::memory_order_acquire);
      if (version == 0) return {};
      std::array<uint64_t, kWords> plain;
      for (size_t word = 0; word < kWords; ++word) {
        plain[word] = copies_[version % 2][word].load(std::memory_order_acquire);
      }
      if (version_.load(std::memory_order_relaxed) != version) continue;
      T value;
      std::memcpy(static_cast<void*>(&value), plain.data(), sizeof(T));
      return value;
    }
  }

 private:
  using Copy = std::array<std::atomic<uint64_t>, kWords>;

  // The writer fills the copy that is not current, so a writer that stops halfway spoils nothing.
  // The version releases that copy. A word of a later post releases the version before it, so a
  // reader that sees such a word finds the version changed.
  std::atomic<uint64_t> version_{0};
  std::array<Copy, 2> copies_{};
};

}  // namespace funcol::detail
