// The bytes that the ranks of one job send each other. They are never stored.
#pragma once

#include <absl/status/statusor.h>

#include <cstring>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace funcol::detail::checkpoint {

// A message holds numbers, statuses, pairs, containers, and structs with a method `fields` that
// ties their members.
class MessageWriter {
 public:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    } else if constexpr (std::is_same_v<T, std::string>) {
      put(value.size());
      bytes_.append(value);
    } else if constexpr (std::is_same_v<T, absl::Status>) {
      put(value.code());
      put(std::string(value.message()));
    } else if constexpr (std::ranges::range<T>) {
      put(value.size());
      for (const auto& element : value) put(element);
    } else if constexpr (requires { value.second; }) {
      put(value.first);
      put(value.second);
    } else {
      std::apply([this](const auto&... fields) { (this->put(fields), ...); }, T::fields(value));
    }
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Reads what MessageWriter wrote, and so checks nothing.
class MessageReader {
 public:
  explicit MessageReader(std::string_view bytes) : next_(bytes.data()) {}

  template <class T>
  T get() {
    T value{};
    if constexpr (std::is_trivially_copyable_v<T>) {
      std::memcpy(&value, advance(sizeof(T)), sizeof(T));
    } else if constexpr (std::is_same_v<T, std::string>) {
      const auto length = get<size_t>();
      value.assign(advance(length), length);
    } else if constexpr (std::is_same_v<T, absl::Status>) {
      const auto code = get<absl::StatusCode>();
      value = absl::Status(code, get<std::string>());
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (auto left = get<size_t>(); left > 0; --left) {
        auto key = get<typename T::key_type>();
        value.emplace(std::move(key), get<typename T::mapped_type>());
      }
    } else if constexpr (std::ranges::range<T>) {
      value.resize(get<size_t>());
      for (auto& element : value) element = get<typename T::value_type>();
    } else {
      std::apply([this]<class... Field>(Field&... fields) { ((fields = this->get<Field>()), ...); },
                 T::fields(value));
    }
    return value;
  }

 private:
  const char* advance(size_t bytes) { return (next_ += bytes) - bytes; }

  const char* next_;
};

template <class T>
std::string encode(const absl::StatusOr<T>& outcome) {
  MessageWriter writer;
  writer.put(outcome.status());
  if (outcome.ok()) writer.put(*outcome);
  return writer.take();
}

template <class T>
absl::StatusOr<T> decode(std::string_view bytes) {
  MessageReader reader(bytes);
  if (auto status = reader.get<absl::Status>(); !status.ok()) return status;
  return reader.get<T>();
}

}  // namespace funcol::detail::checkpoint
