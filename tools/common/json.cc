#include "common/json.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/status.h"
#include "common/printable.h"

namespace funcol::tools {
namespace {

using detail::text;

std::string clipped(std::string words, size_t limit) {
  if (words.size() > limit) words.replace(limit, std::string::npos, "...");
  return words;
}

std::string excerpt(const nlohmann::json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  return clipped(value.dump(), 60);
}

// Goes over a document before it is built, since the builder keeps the last of two equal keys.
class Inspector : public nlohmann::json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(nlohmann::json::binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (keys_.back().insert(name).second) return true;
    throw FormatError(text("the key ", excerpt(name), " appears twice in one object"));
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    // The library's words follow its error's name and its own count of lines.
    const std::string words = error.what();
    const size_t start = words.find(words.find("parse error") == std::string::npos ? "] " : ": ");
    throw FormatError(text("not valid JSON at column ", position, ": ",
                           clipped(words.substr(start == std::string::npos ? 0 : start + 2), 200)));
  }

 private:
  bool enter() {
    keys_.emplace_back();
    if (std::ssize(keys_) <= kMaxJsonDepth) return true;
    throw FormatError(text("the nesting is deeper than the limit of ", kMaxJsonDepth));
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

std::string listed(absl::Span<const std::string_view> names) {
  return absl::StrJoin(names, ", ", absl::StreamFormatter());
}

}  // namespace

Field Field::parse(std::string_view text) {
  // The parser would take a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    throw FormatError(detail::text("not valid JSON at column ", nul + 1, ": a NUL byte"));
  }
  Inspector inspector;
  nlohmann::json::sax_parse(text, &inspector);
  return {std::make_shared<const nlohmann::json>(nlohmann::json::parse(text)), ""};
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

absl::int128 Field::integer_between(absl::int128 low, absl::int128 high) const {
  expect(value_->is_number(), "a whole number");
  bool fits = true;
  if (value_->is_number_float()) {
    const double real = value_->get<double>();
    expect(real == std::trunc(real), "a whole number");
    fits = real > -0x1p63 && real < (high > INT64_MAX ? 0x1p64 : 0x1p63);
    // From 2^53 on, a double may not be the number that was written.
    expect(!fits || std::abs(real) < 0x1p53, "digits alone for so large a number");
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
    : text_(nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json::Json(double value) : text_(nlohmann::json(value).dump()) {}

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
