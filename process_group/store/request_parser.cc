#include "store/request_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/status.h"

namespace funcol::detail::store {
namespace {

// A request is made of items, each a key and then its values, and may end in a number.
struct Layout {
  // Whether a count of items comes first; otherwise there is one item.
  bool counted = false;
  size_t blobs_per_item = 0;
  size_t number_bytes = 0;
};

constexpr std::array<Layout, 14> kLayouts = {{
    {.number_bytes = 4},                       // VALIDATE
    {.blobs_per_item = 2},                     // SET
    {.blobs_per_item = 3},                     // COMPARE_SET
    {.blobs_per_item = 1},                     // GET
    {.blobs_per_item = 1, .number_bytes = 8},  // ADD
    {.counted = true, .blobs_per_item = 1},    // CHECK
    {.counted = true, .blobs_per_item = 1},    // WAIT
    {},                                        // GETNUMKEYS
    {.blobs_per_item = 1},                     // DELETE_KEY
    {.blobs_per_item = 2},                     // APPEND
    {.counted = true, .blobs_per_item = 1},    // MULTI_GET
    {.counted = true, .blobs_per_item = 2},    // MULTI_SET
    {},                                        // CANCEL_WAIT
    {.number_bytes = 4},                       // PING
}};

const Layout& layout_of(Code code) { return kLayouts[static_cast<size_t>(code)]; }

}  // namespace

absl::StatusOr<std::optional<Request>> RequestParser::parse(std::string_view& input) {
  while (error_.ok() && field_ != Field::kNone) {
    const size_t taken = std::min(field_size_ - field_bytes_.size(), input.size());
    field_bytes_.append(input.substr(0, taken));
    input.remove_prefix(taken);
    if (field_bytes_.size() < field_size_) return std::optional<Request>();
    error_ = finish_field();
  }
  FUNCOL_RETURN_IF_ERROR(error_);
  expect(Field::kCode, 1);
  return std::optional(std::exchange(request_, {}));
}

absl::Status RequestParser::finish_field() {
  switch (field_) {
    case Field::kCode:
      return finish_code();
    case Field::kKeyCount:
      return finish_key_count();
    case Field::kBlobLength:
      return finish_blob_length();
    case Field::kBlob:
      request_.blobs.push_back(std::exchange(field_bytes_, {}));
      expect_blob_or_end();
      break;
    case Field::kNumber:
      request_.number = field_size_ == sizeof(uint32_t) ? unpack<uint32_t>(field_bytes_)
                                                        : unpack<int64_t>(field_bytes_);
      expect(Field::kNone, 0);
      break;
    case Field::kNone:
      break;
  }
  return absl::OkStatus();
}

absl::Status RequestParser::finish_code() {
  const size_t code = unpack<uint8_t>(field_bytes_);
  if (code >= kLayouts.size()) return invalid("unknown request code ", code);
  request_.code = static_cast<Code>(code);
  blob_count_ = kLayouts[code].blobs_per_item;
  blob_bytes_ = 0;
  if (kLayouts[code].counted) {
    expect(Field::kKeyCount, sizeof(uint64_t));
  } else {
    expect_blob_or_end();
  }
  return absl::OkStatus();
}

absl::Status RequestParser::finish_key_count() {
  const auto count = unpack<uint64_t>(field_bytes_);
  if (count > kMaxKeysInRequest) {
    return invalid("a request with ", count, " keys is over the limit of ", kMaxKeysInRequest);
  }
  blob_count_ *= count;
  expect_blob_or_end();
  return absl::OkStatus();
}

absl::Status RequestParser::finish_blob_length() {
  const auto length = unpack<uint64_t>(field_bytes_);
  const bool is_key = request_.blobs.size() % layout_of(request_.code).blobs_per_item == 0;
  const size_t limit = is_key ? kMaxKeyBytes : kMaxValueBytes;
  if (length > limit) {
    return invalid(is_key ? "a key" : "a value", " of ", length, " bytes is over the limit of ",
                   limit);
  }
  blob_bytes_ += length;
  if (blob_bytes_ > kMaxMessageBytes) {
    return invalid("a request is over the limit of ", kMaxMessageBytes, " bytes");
  }
  expect(Field::kBlob, length);
  return absl::OkStatus();
}

void RequestParser::expect(Field field, size_t bytes) {
  field_ = field;
  field_size_ = bytes;
  field_bytes_.clear();
}

void RequestParser::expect_blob_or_end() {
  const size_t number_bytes = layout_of(request_.code).number_bytes;
  if (request_.blobs.size() < blob_count_) {
    expect(Field::kBlobLength, sizeof(uint64_t));
  } else {
    expect(number_bytes > 0 ? Field::kNumber : Field::kNone, number_bytes);
  }
}

}  // namespace funcol::detail::store
