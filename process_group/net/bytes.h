// Values as ranks send them to each other. All ranks run one build, so the layout is the host's.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "transport/packed_status.h"

namespace funcol::detail::net {

class Writer {
 public:
  template <class T>
    requires std::is_trivially_copyable_v<T>
  Writer& put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    return *this;
  }
  Writer& put(const std::string& words) {
    put(static_cast<uint32_t>(words.size())).bytes_.append(words);
    return *this;
  }
  template <class T>
  Writer& put(const std::vector<T>& values) {
    put(static_cast<uint32_t>(values.size()));
    for (const T& value : values) put(value);
    return *this;
  }
  Writer& put(const absl::Status& status) {
    PackedStatus<kMostAnnouncedBytes> packed{};
    packed.assign(status);
    put(packed.code).put(std::string(packed.message.view()));
    return put(std::string(packed.cause.view()));
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Past the end it gives empty values.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  template <class T>
    requires std::is_trivially_copyable_v<T>
  T get() {
    T value{};
    const std::string_view raw = take(sizeof(T));
    if (raw.size() == sizeof(T)) raw.copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }
  std::string get_string() { return std::string(take(get<uint32_t>())); }
  template <class T>
  std::vector<T> get_list() {
    std::vector<T> values;
    for (auto count = get<uint32_t>(); count > 0 && !bytes_.empty(); --count) {
      values.push_back(get<T>());
    }
    return values;
  }
  absl::Status get_status() {
    const auto code = get<absl::StatusCode>();
    const std::string message = get_string();
    return with_encoded_cause({code, message}, get_string());
  }
  std::string_view rest() const { return bytes_; }

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view bytes_;
};

}  // namespace funcol::detail::net
