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
  explicit Reader(std::vector<Member>& members) : members_(members) {}

  bool null() override { return set(nullptr); }
  bool boolean(bool /*value*/) override { return set(Other()); }
  bool binary(nlohmann::json::binary_t& /*value*/) override { return set(Other()); }
  bool string(std::string& words) override { return set(words); }

  bool number_integer(int64_t number) override {
    auto* list = depth_ == 2 ? std::get_if<std::vector<int64_t>>(&members_.back().value) : nullptr;
    if (list != nullptr) list->push_back(number);
    return list != nullptr || set(number);
  }
  bool number_unsigned(uint64_t number) override {
    return std::in_range<int64_t>(number) ? number_integer(number) : set(Other());
  }
  // Programs that hold every number as a double write whole numbers as 3.0 or 1.7e18.
  bool number_float(double number, const std::string& /*text*/) override {
    const bool whole = number == std::trunc(number) && std::abs(number) < 0x1p63;
    return whole ? number_integer(static_cast<int64_t>(number)) : set(Other());
  }

  bool start_object(size_t /*size*/) override { return (depth_ == 0 || set(Other())) && enter(); }
  bool start_array(size_t /*size*/) override { return set(std::vector<int64_t>()) && enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (depth_ == 1) members_.push_back({name, nullptr});
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw FormatError(detail::text("not valid JSON at column ", position));
  }

 private:
  bool set(Value value) {
    if (depth_ == 0) throw FormatError("not a JSON object");
    members_.back().value = depth_ == 1 ? std::move(value) : Other();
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

  std::vector<Member>& members_;
  int depth_ = 0;
};

LineFields::LineFields(std::string_view line) {
  constexpr size_t kUsualMembers = 16;
  members_.reserve(kUsualMembers);
  // The parser would take a NUL for the end of the text.
  if (const size_t nul = line.find('\0'); nul != std::string_view::npos) {
    throw FormatError(detail::text("not valid JSON at column ", nul + 1, ": a NUL byte"));
  }
  Reader reader(members_);
  nlohmann::json::sax_parse(line, &reader);
}

const LineFields::Value* LineFields::find(std::string_view key) const {
  const Value* found = nullptr;
  for (const Member& member : members_) {
    if (member.key != key) continue;
    if (found != nullptr) refuse_member(key, "appears twice");
    found = &member.value;
  }
  return found != nullptr && !std::holds_alternative<std::nullptr_t>(*found) ? found : nullptr;
}

template <class T>
const T& LineFields::get(std::string_view key, const char* what) const {
  const Value* value = find(key);
  if (value == nullptr) refuse_member(key, "is missing");
  if (!std::holds_alternative<T>(*value)) refuse_member(key, "must be ", what);
  return std::get<T>(*value);
}

int64_t LineFields::integer(std::string_view key, int64_t low, int64_t high) const {
  return within(key, get<int64_t>(key, "a whole number of 64 bits"), low, high);
}

std::vector<int> LineFields::integers(std::string_view key, int low, int high) const {
  const auto& values = get<std::vector<int64_t>>(key, "a list of whole numbers");
  for (const int64_t value : values) within(key, value, low, high);
  return {values.begin(), values.end()};
}

const std::string& LineFields::string(std::string_view key) const {
  return get<std::string>(key, "a string");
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
