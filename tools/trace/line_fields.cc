#include "trace/line_fields.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/status.h"
#include "common/json.h"

namespace funcol::tools::flight {
namespace {

template <class... Parts>
[[noreturn]] void refuse_member(std::string_view key, const Parts&... cause) {
  throw FormatError(detail::text('"', key, "\" ", cause...));
}

int64_t within(std::string_view key, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high) {
    refuse_member(key, "has ", value, ", which is outside the range ", low, " to ", high);
  }
  return value;
}

}  // namespace

class LineFields::Reader final : public nlohmann::json::json_sax_t {
 public:
  explicit Reader(LineFields& fields) : fields_(fields) {}

  bool null() override { return value(Type::kNull); }
  bool boolean(bool /*value*/) override { return value(Type::kOther); }
  bool binary(nlohmann::json::binary_t& /*value*/) override { return value(Type::kOther); }

  bool number_integer(int64_t number) override {
    if (depth_ == 2 && member().type == Type::kIntegers) {
      member().integers.push_back(number);
      return true;
    }
    if (depth_ == 1) member().integer = number;
    return value(Type::kInteger);
  }
  bool number_unsigned(uint64_t number) override {
    return std::in_range<int64_t>(number) ? number_integer(number) : value(Type::kOther);
  }
  // Programs that hold every number as a double write whole numbers as 3.0 or 1.7e18.
  bool number_float(double number, const std::string& /*text*/) override {
    const bool whole = number == std::trunc(number) && std::abs(number) < 0x1p63;
    return whole ? number_integer(static_cast<int64_t>(number)) : value(Type::kOther);
  }
  bool string(std::string& words) override {
    if (depth_ == 1) member().string = words;
    return value(Type::kString);
  }

  bool start_object(size_t /*size*/) override {
    return (depth_ == 0 || value(Type::kOther)) && enter();
  }
  bool start_array(size_t /*size*/) override { return value(Type::kIntegers) && enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (depth_ > 1) return true;
    if (++fields_.count_ > fields_.members_.size()) fields_.members_.emplace_back();
    member().key = name;
    member().integers.clear();
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw FormatError(detail::text("not valid JSON at column ", position));
  }

 private:
  Member& member() { return fields_.members_[fields_.count_ - 1]; }

  bool value(Type type) {
    if (depth_ == 0) throw FormatError("not a JSON object");
    member().type = depth_ == 1 ? type : Type::kOther;
    return true;
  }
  bool enter() {
    if (++depth_ <= kMaxJsonDepth) return true;
    throw FormatError(detail::text("the nesting is deeper than the limit of ", kMaxJsonDepth));
  }
  bool leave() {
    --depth_;
    return true;
  }

  LineFields& fields_;
  int depth_ = 0;
};

void LineFields::parse(std::string_view line) {
  count_ = 0;
  // The parser would take a NUL for the end of the text.
  if (const size_t nul = line.find('\0'); nul != std::string_view::npos) {
    throw FormatError(detail::text("not valid JSON at column ", nul + 1, ": a NUL byte"));
  }
  Reader reader(*this);
  nlohmann::json::sax_parse(line, &reader);
}

const LineFields::Member* LineFields::find(std::string_view key) const {
  const Member* found = nullptr;
  for (size_t index = 0; index < count_; ++index) {
    if (members_[index].key != key) continue;
    if (found != nullptr) refuse_member(key, "appears twice");
    found = &members_[index];
  }
  return found != nullptr && found->type != Type::kNull ? found : nullptr;
}

const LineFields::Member& LineFields::get(std::string_view key, Type type, const char* what) const {
  const Member* member = find(key);
  if (member == nullptr) refuse_member(key, "is missing");
  if (member->type != type) refuse_member(key, "must be ", what);
  return *member;
}

int64_t LineFields::integer(std::string_view key, int64_t low, int64_t high) const {
  return within(key, get(key, Type::kInteger, "a whole number of 64 bits").integer, low, high);
}

std::vector<int> LineFields::integers(std::string_view key, int low, int high) const {
  const Member& member = get(key, Type::kIntegers, "a list of whole numbers");
  std::vector<int> values;
  values.reserve(member.integers.size());
  for (const int64_t value : member.integers) values.push_back(within(key, value, low, high));
  return values;
}

const std::string& LineFields::string(std::string_view key) const {
  return get(key, Type::kString, "a string").string;
}

uint64_t LineFields::hex(std::string_view key) const {
  const std::string& digits = string(key);
  const char* end = digits.data() + digits.size();
  uint64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, value, 16);
  if (error != std::errc() || stop != end) refuse_member(key, "must be 1 to 16 hex digits");
  return value;
}

}  // namespace funcol::tools::flight
