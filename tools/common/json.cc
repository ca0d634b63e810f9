#include "common/json.h"

#include <absl/container/inlined_vector.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "common/output.h"

namespace funcol::tools {
namespace {

using detail::text;
using Value = nlohmann::ordered_json;

std::string clipped(std::string words, size_t limit) {
  if (words.size() > limit) words.replace(limit, std::string::npos, "...");
  return words;
}

std::string excerpt(const Value& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  return clipped(value.dump(), 60);
}

// nlohmann's own builder keeps the last of two equal keys, and has no limit of depth.
class Builder final : public Value::json_sax_t {
 public:
  explicit Builder(Value& root) : root_(root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(Value::binary_t& value) override { return add(value); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool start_object(size_t /*size*/) override { return enter(); }

  bool key(std::string& name) override {
    open_.back().members.emplace_back(name, nullptr);
    return true;
  }

  bool end_array() override { return leave(std::move(open_.back().items)); }

  bool end_object() override {
    auto& members = open_.back().members;
    absl::InlinedVector<std::string_view, kUsualMembers> keys;
    for (const auto& [key, value] : members) keys.emplace_back(key);
    std::ranges::sort(keys);
    if (const auto* twice = std::ranges::adjacent_find(keys); twice != keys.end()) {
      throw FormatError(text("the key ", excerpt(*twice), " appears twice in one object"));
    }
    return leave(
        Value::object_t(std::move_iterator(members.begin()), std::move_iterator(members.end())));
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Value::exception& error) override {
    // The library's words follow its error's name and its own count of lines.
    const std::string words = error.what();
    const size_t start = words.find(words.find("parse error") == std::string::npos ? "] " : ": ");
    throw FormatError(text("not valid JSON at column ", position, ": ",
                           clipped(words.substr(start == std::string::npos ? 0 : start + 2), 200)));
  }

 private:
  // Enough for a line of a flight record, of which a large job has millions.
  static constexpr size_t kUsualMembers = 16;

  // A list or an object that has not ended. A Value::object_t would copy its members as it grew.
  struct Container {
    Value::array_t items;
    absl::InlinedVector<std::pair<std::string, Value>, kUsualMembers> members;
  };

  bool add(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().members.empty()) {
      open_.back().items.push_back(std::move(value));
    } else {
      open_.back().members.back().second = std::move(value);
    }
    return true;
  }
  bool enter() {
    open_.emplace_back();
    if (std::ssize(open_) <= kMaxJsonDepth) return true;
    throw FormatError(text("the nesting is deeper than the limit of ", kMaxJsonDepth));
  }
  bool leave(Value finished) {
    open_.pop_back();
    return add(std::move(finished));
  }

  Value& root_;
  std::vector<Container> open_;
};

std::string listed(absl::Span<const std::string_view> names) {
  return absl::StrJoin(names, ", ", absl::StreamFormatter());
}

}  // namespace

bool is_wide_text(std::string_view start) {
  start = start.substr(0, 2);
  return start == "\xff\xfe" || start == "\xfe\xff" || start.find('\0') != std::string_view::npos;
}

Field Field::parse(std::string_view text) {
  // The parser would take a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    throw FormatError(detail::text("not valid JSON at column ", nul + 1, ": a NUL byte"));
  }
  auto root = std::make_shared<Value>();
  Builder builder(*root);
  Value::sax_parse(text, &builder);
  return {std::move(root), ""};
}

void Field::refuse(const std::string& cause) const {
  // The cause may quote a NUL, at which what() would end.
  throw FormatError(printable(path_.empty() ? cause : text(path_, ": ", cause)));
}

void Field::expect(bool holds, const char* what) const {
  if (!holds) refuse(text("expected ", what, ", found ", excerpt(*value_)));
}

Field Field::operator[](std::string_view key) const {
  std::optional<Field> member = find(key);
  if (!member) refuse(text("\"", key, "\" is missing"));
  return *std::move(member);
}

std::optional<Field> Field::find(std::string_view key) const {
  expect(value_->is_object(), "an object");
  // nlohmann/json takes a string_view only since 3.11.
  const auto member = value_->find(std::string(key));
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return Field({value_, &*member}, (path_.empty() ? "" : path_ + ".").append(key));
}

void Field::allow_only(absl::Span<const std::string_view> keys) const {
  expect(value_->is_object(), "an object");
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    if (std::ranges::count(keys, member.key()) > 0) continue;
    refuse(text("unknown key ", excerpt(member.key()), "; the keys here are ", listed(keys)));
  }
}

size_t Field::size() const {
  expect(value_->is_array(), "a list");
  return value_->size();
}

Field Field::at(size_t index) const {
  return {{value_, &value_->at(index)}, path_ + '[' + std::to_string(index) + ']'};
}

const Field& Field::for_each_of(int ranks) const {
  if (std::cmp_not_equal(size(), ranks)) {
    refuse(text("has entries for ", size(), " ranks, but the mesh has ", ranks));
  }
  return *this;
}

absl::int128 Field::integer_between(absl::int128 low, absl::int128 high, bool exact) const {
  expect(value_->is_number(), "a whole number");
  bool fits = true;
  if (value_->is_number_float()) {
    const double real = value_->get<double>();
    expect(real == std::trunc(real), "a whole number");
    fits = real > -0x1p63 && real < (high > INT64_MAX ? 0x1p64 : 0x1p63);
    // From 2^53 on, a double may not be the number that was written.
    expect(!fits || !exact || std::abs(real) < 0x1p53, "digits alone for so large a number");
  }
  if (fits) {
    const absl::int128 whole = value_->is_number_unsigned() ? absl::int128(value_->get<uint64_t>())
                                                            : absl::int128(value_->get<int64_t>());
    if (whole >= low && whole <= high) return whole;
  }
  refuse(text(excerpt(*value_), " is outside the range ", low, " to ", high));
}

double Field::number() const {
  expect(value_->is_number(), "a number");
  // The parser makes an integer signed only if it has a minus sign.
  const bool negative = value_->is_number_integer() && !value_->is_number_unsigned();
  return negative ? std::copysign(value_->get<double>(), -1.0) : value_->get<double>();
}

bool Field::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

bool Field::is_string() const { return value_->is_string(); }

std::string Field::string() const {
  expect(is_string(), "a string");
  return value_->get<std::string>();
}

std::vector<std::string> Field::strings() const {
  return list([](const Field& item) { return item.string(); });
}

size_t Field::place_among(absl::Span<const std::string_view> names) const {
  const auto* found = std::ranges::find(names, string());
  if (found == names.end()) {
    refuse(text("unknown name ", excerpt(*value_), "; the known ones are ", listed(names)));
  }
  return found - names.begin();
}

Json::Json(std::string_view value)
    : text_(Value(value).dump(-1, ' ', false, Value::error_handler_t::replace)) {}

Json::Json(double value) : text_(Value(value).dump()) {}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object;
  object.text_.append("{}");
  for (const auto& [key, value] : members) object.set(key, value);
  return object;
}

Json& Json::set(std::string_view key, const Json& value) {
  append(Json(key).text_ + ':' + value.text_);
  return *this;
}

void Json::append(const std::string& entry) {
  const char bracket = text_.back();
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  text_.append(entry).push_back(bracket);
}

}  // namespace funcol::tools
