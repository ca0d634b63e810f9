// Reading JSON that may be damaged or hostile. Errors are kInvalidArgument.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace funcol::detail::checkpoint {

using Json = nlohmann::json;

// Refuses text that is no object, a key that an object has twice, and text beyond the limits on
// depth and on the number of values.
absl::StatusOr<Json> parse_object(std::string_view source);

// The member `key` of `object`, which must be an object and have it with the right type.
absl::StatusOr<const Json*> member_of(const Json& object, const char* key, Json::value_t type);
absl::StatusOr<std::string> string_at(const Json& object, const char* key);
// A count is a whole number from 0 to the largest int64_t.
absl::StatusOr<int64_t> count_at(const Json& object, const char* key);
absl::StatusOr<std::vector<int64_t>> counts_at(const Json& object, const char* key);
absl::StatusOr<std::map<std::string, std::string>> strings_at(const Json& object, const char* key);

// `key` names the array in the error.
absl::StatusOr<std::vector<int64_t>> counts_in(const Json& array, const char* key);

}  // namespace funcol::detail::checkpoint
