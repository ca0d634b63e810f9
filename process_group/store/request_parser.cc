#include "store/request_parser.h"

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

}  // namespace

// Each call passes over the fields that are complete, and goes on with the first that is not.
absl::StatusOr<std::optional<Request>> RequestParser::parse(std::string_view& input) {
  if (!fill_to(header_, sizeof(Code), input)) return std::nullopt;
  const size_t code = unpack<uint8_t>(header_);
  if (code >= kLayouts.size()) return invalid("unknown request code ", code);
  const Layout& layout = kLayouts[code];

  if (layout.counted && !fill_to(header_, sizeof(Code) + sizeof(uint64_t), input)) {
    return std::nullopt;
  }
  const uint64_t items = layout.counted ? unpack<uint64_t>(header_.substr(sizeof(Code))) : 1;
  if (items > kMaxKeysInRequest) {
    return invalid("a request with ", items, " keys is over the limit of ", kMaxKeysInRequest);
  }

  while (blobs_.size() < items * layout.blobs_per_item) {
    if (!fill_to(next_length_, sizeof(uint64_t), input)) return std::nullopt;
    const auto length = unpack<uint64_t>(next_length_);
    const bool is_key = blobs_.size() % layout.blobs_per_item == 0;
    if (const size_t limit = is_key ? kMaxKeyBytes : kMaxValueBytes; length > limit) {
      return invalid(is_key ? "a key" : "a value", " of ", length, " bytes is over the limit of ",
                     limit);
    }
    if (blob_bytes_ + length > kMaxMessageBytes) {
      return invalid("a request is over the limit of ", kMaxMessageBytes, " bytes");
    }
    if (!fill_to(next_blob_, length, input)) return std::nullopt;
    blobs_.push_back(std::exchange(next_blob_, {}));
    blob_bytes_ += length;
    next_length_.clear();
  }

  if (!fill_to(number_, layout.number_bytes, input)) return std::nullopt;
  const int64_t number =
      number_.size() == sizeof(uint32_t) ? unpack<uint32_t>(number_) : unpack<int64_t>(number_);
  Request request{static_cast<Code>(code), std::move(blobs_), number};
  *this = {};
  return request;
}

}  // namespace funcol::detail::store
