#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace funcol::tools::flight {

// The members of one line's JSON object. A large job has millions of lines, so unlike Field this
// builds no document. Each function throws FormatError.
class LineFields {
 public:
  explicit LineFields(std::string_view line);

  // A null member counts as absent.
  bool has(std::string_view key) const { return find(key) != nullptr; }
  int64_t integer(std::string_view key, int64_t low, int64_t high) const;
  std::vector<int> integers(std::string_view key, int low, int high) const;
  const std::string& string(std::string_view key) const;
  // A string of 1 to 16 hex digits.
  uint64_t hex(std::string_view key) const;

 private:
  class Reader;
  // Any value that a flight record has no use for.
  struct Other {};
  using Value = std::variant<std::nullptr_t, int64_t, std::string, std::vector<int64_t>, Other>;
  struct Member {
    std::string key;
    Value value;
  };

  const Value* find(std::string_view key) const;
  template <class T>
  const T& get(std::string_view key, const char* what) const;

  std::vector<Member> members_;
};

}  // namespace funcol::tools::flight
