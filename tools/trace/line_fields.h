#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace funcol::tools::flight {

// The members of one line's JSON object. A large job has millions of lines, so unlike Field this
// builds no document, and reuses its memory. Each function throws FormatError.
class LineFields {
 public:
  void parse(std::string_view line);

  // A null member counts as absent.
  bool has(std::string_view key) const { return find(key) != nullptr; }
  int64_t integer(std::string_view key, int64_t low, int64_t high) const;
  std::vector<int> integers(std::string_view key, int low, int high) const;
  const std::string& string(std::string_view key) const;
  // A string of 1 to 16 hex digits.
  uint64_t hex(std::string_view key) const;

 private:
  class Reader;
  enum class Type { kNull, kInteger, kString, kIntegers, kOther };

  struct Member {
    std::string key;
    Type type = Type::kNull;
    int64_t integer = 0;
    std::string string;
    std::vector<int64_t> integers;
  };

  const Member* find(std::string_view key) const;
  const Member& get(std::string_view key, Type type, const char* what) const;

  // The members past `count_` are left from earlier lines.
  std::vector<Member> members_;
  size_t count_ = 0;
};

}  // namespace funcol::tools::flight
