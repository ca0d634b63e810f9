#include "checkpoint/json.h"

#include <limits>
#include <utility>

#include "base/status.h"
#include "checkpoint/format_limits.h"

namespace funcol::detail::checkpoint {
namespace {

// Builds the document from the parser's events. The library's own builder lets a later key replace
// an earlier one, and takes quadratic time if it is given a callback.
class DocumentBuilder final : public nlohmann::json_sax<Json> {
 public:
  explicit DocumentBuilder(Json& document) : next_(&document) {}

  const absl::Status& status() const { return status_; }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*source*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*length*/) override { return add(Json::object()) && descend(); }
  bool start_array(size_t /*length*/) override { return add(Json::array()) && descend(); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool key(std::string& name) override {
    const auto [place, added] = open_.back()->emplace(name, nullptr);
    next_ = &*place;
    return added || fail("the key ", quote_name(name), " comes twice");
  }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return fail("its JSON is not valid at byte ", position);
  }

 private:
  bool add(Json value) {
    if (++values_ > kMostJsonValues) return fail("it has over ", kMostJsonValues, " values");
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }
  bool descend() {
    open_.push_back(next_);
    return open_.size() <= kMostJsonDepth || fail("it nests over ", kMostJsonDepth, " deep");
  }
  template <class... Parts>
  bool fail(const Parts&... parts) {
    status_ = invalid(parts...);
    return false;
  }

  // Where the next value goes, unless it goes into an array.
  Json* next_;
  // The unfinished objects and arrays, outermost first.
  std::vector<Json*> open_;
  int64_t values_ = 0;
  absl::Status status_;
};

absl::StatusOr<int64_t> count_in(const Json& value, const char* key) {
  if (value.is_number_unsigned() &&
      std::cmp_less_equal(value.get<uint64_t>(), std::numeric_limits<int64_t>::max())) {
    return value.get<int64_t>();
  }
  return invalid(quote(key), " holds something other than a whole number from 0 to 2^63 - 1");
}

}  // namespace

absl::StatusOr<Json> parse_object(std::string_view source) {
  if (std::ssize(source) > kMostJsonBytes) return invalid("it has over ", kMostJsonBytes, " bytes");
  // The parser would take a zero byte for the end.
  if (const size_t zero = source.find('\0'); zero != std::string_view::npos) {
    return invalid("its JSON is not valid at byte ", zero + 1);
  }
  Json document;
  DocumentBuilder builder(document);
  Json::sax_parse(source.begin(), source.end(), &builder);
  FUNCOL_RETURN_IF_ERROR(builder.status());
  if (!document.is_object()) return invalid("its JSON is not an object");
  return document;
}

absl::StatusOr<const Json*> member_of(const Json& object, const char* key, Json::value_t type) {
  const auto found = object.find(key);
  if (found != object.end() && found->type() == type) return &*found;
  return invalid(quote(key), " is missing, or is no ", Json(type).type_name());
}

absl::StatusOr<std::string> string_at(const Json& object, const char* key) {
  FUNCOL_ASSIGN_OR_RETURN(const Json* value, member_of(object, key, Json::value_t::string));
  return value->get<std::string>();
}

absl::StatusOr<int64_t> count_at(const Json& object, const char* key) {
  FUNCOL_ASSIGN_OR_RETURN(const Json* value,
                          member_of(object, key, Json::value_t::number_unsigned));
  return count_in(*value, key);
}

absl::StatusOr<std::vector<int64_t>> counts_at(const Json& object, const char* key) {
  FUNCOL_ASSIGN_OR_RETURN(const Json* array, member_of(object, key, Json::value_t::array));
  return counts_in(*array, key);
}

absl::StatusOr<std::map<std::string, std::string>> strings_at(const Json& object, const char* key) {
  FUNCOL_ASSIGN_OR_RETURN(const Json* members, member_of(object, key, Json::value_t::object));
  std::map<std::string, std::string> strings;
  for (const auto& [name, value] : members->get_ref<const Json::object_t&>()) {
    if (!value.is_string()) return invalid(quote_name(name), " in ", quote(key), " is no string");
    strings.emplace_hint(strings.end(), name, value.get<std::string>());
  }
  return strings;
}

absl::StatusOr<std::vector<int64_t>> counts_in(const Json& array, const char* key) {
  if (!array.is_array()) return invalid(quote(key), " holds something other than an array");
  std::vector<int64_t> counts;
  for (const Json& value : array) {
    FUNCOL_ASSIGN_OR_RETURN(counts.emplace_back(), count_in(value, key));
  }
  return counts;
}

}  // namespace funcol::detail::checkpoint
