// Reading and writing JSON. Only json.cc includes the whole of nlohmann's library.
#pragma once

#include <absl/numeric/int128.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace funcol::tools {

inline constexpr int kMaxJsonDepth = 32;
// Joining files puts their marks at the starts of later lines too.
inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Whether a file that begins with `start` is UTF-16 or binary.
bool is_wide_text(std::string_view start);

// What is wrong with a document. Readers throw this error, which keeps them short.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A value in a document. Reading it as the wrong type throws a FormatError with the value's path.
class Field {
 public:
  // Refuses deep nesting and repeated keys too.
  static Field parse(std::string_view text);

  [[noreturn]] void refuse(const std::string& cause) const;
  template <class T>
  T require(absl::StatusOr<T> outcome) const {
    if (!outcome.ok()) refuse(std::string(outcome.status().message()));
    return *std::move(outcome);
  }

  Field operator[](std::string_view key) const;
  // A null member counts as absent.
  std::optional<Field> find(std::string_view key) const;
  void allow_only(absl::Span<const std::string_view> keys) const;

  size_t size() const;
  Field at(size_t index) const;
  // Refuses a list of another length than the mesh's number of ranks.
  const Field& for_each_of(int ranks) const;
  template <class Read>
  auto list(Read read) const {
    std::vector<decltype(read(*this))> values;
    values.reserve(size());
    for (size_t index = 0; index < size(); ++index) values.push_back(read(at(index)));
    return values;
  }

  template <class Integer = int>
  Integer integer(Integer low = std::numeric_limits<Integer>::min(),
                  Integer high = std::numeric_limits<Integer>::max()) const {
    return static_cast<Integer>(integer_between(low, high, /*exact=*/true));
  }
  // Also takes a number such as 1.7e18, which a program that holds doubles may have rounded.
  int64_t rounded_integer(int64_t low, int64_t high = INT64_MAX) const {
    return static_cast<int64_t>(integer_between(low, high, /*exact=*/false));
  }
  template <class Integer = int>
  std::vector<Integer> integers() const {
    return list([](const Field& item) { return item.integer<Integer>(); });
  }
  // Keeps the sign of -0.
  double number() const;
  bool boolean() const;
  bool is_string() const;
  std::string string() const;
  std::vector<std::string> strings() const;
  // The enumerator whose number is this string's place in `names`.
  template <class Enum>
  Enum choice(absl::Span<const std::string_view> names) const {
    return static_cast<Enum>(place_among(names));
  }

 private:
  Field(std::shared_ptr<const nlohmann::ordered_json> value, std::string path)
      : value_(std::move(value)), path_(std::move(path)) {}

  void expect(bool holds, const char* what) const;
  absl::int128 integer_between(absl::int128 low, absl::int128 high, bool exact) const;
  size_t place_among(absl::Span<const std::string_view> names) const;

  // Shares ownership of the whole document.
  std::shared_ptr<const nlohmann::ordered_json> value_;
  std::string path_;
};

// A value as JSON text.
class Json {
 public:
  // Bytes that are not UTF-8 become U+FFFD.
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  // `value` must be finite. The text reads back exactly.
  Json(double value);
  template <std::integral Integer>
  Json(Integer value) : text_(std::to_string(value)) {}
  Json(std::nullopt_t /*null*/) : text_("null") {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json(std::nullopt)) {}
  template <class T>
  Json(const std::vector<T>& values) : text_("[]") {
    for (const T& value : values) append(Json(value).text_);
  }

  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
  // Adds a member to an object.
  Json& set(std::string_view key, const Json& value);

  const std::string& text() const { return text_; }

 private:
  Json() = default;
  // Puts an entry before the closing bracket.
  void append(const std::string& entry);

  std::string text_;
};

}  // namespace funcol::tools
