// PyTorch's TCPStore protocol. A request is a code and its fields, and a reply has neither a header
// nor an error form. Integers are in host order, and a blob is a u64 length and that many bytes.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace funcol::detail::store {

enum class Code : uint8_t {
  kValidate = 0,
  kSet = 1,
  kCompareSet = 2,
  kGet = 3,
  kAdd = 4,
  kCheck = 5,
  kWait = 6,
  kCountKeys = 7,
  kDelete = 8,
  kAppend = 9,
  kMultiGet = 10,
  kMultiSet = 11,
  kCancelWait = 12,
  kPing = 13,
};

inline constexpr uint32_t kValidateMagic = 0x3C85F7CE;
// Replies to CHECK, WAIT and CANCEL_WAIT.
inline constexpr uint8_t kKeysPresent = 0;
inline constexpr uint8_t kKeysMissing = 1;
inline constexpr uint8_t kWaitCancelled = 1;

// Holds TcpStoreServerOptions::job.
inline constexpr char kJobKey[] = "funcol/job";

// The key's length on the wire, where a client has put "/" before the key.
inline constexpr size_t kMaxKeyBytes = size_t{8} << 10;
inline constexpr size_t kMaxValueBytes = size_t{8} << 20;
inline constexpr size_t kMaxKeysInRequest = size_t{64} << 10;
// All the keys and values of one request or reply.
inline constexpr size_t kMaxMessageBytes = size_t{32} << 20;
// All that one server holds, with kEntryOverheadBytes counted for each key.
inline constexpr size_t kMaxStoredBytes = size_t{1} << 30;
inline constexpr size_t kEntryOverheadBytes = 128;

// The bytes of codes and integers, one after another.
template <class... Fields>
  requires((std::integral<Fields> || std::same_as<Fields, Code>) && ...)
std::string pack(Fields... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return bytes;
}

template <std::integral Integer>
Integer unpack(std::string_view bytes) {
  Integer value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

inline std::string pack_blob(std::string_view blob) {
  return pack<uint64_t>(blob.size()).append(blob);
}

// Moves bytes from the front of `input` to `field` until `field` has at least `size` bytes, and
// returns whether it has. For reading a message that arrives in pieces.
bool fill_to(std::string& field, size_t size, std::string_view& input);

// Refuses a caller's key or value that the protocol could not carry.
absl::Status check_sizes(std::string_view key, std::string_view value = {});

// The total of a counter, kept as decimal text, and `amount`.
absl::StatusOr<int64_t> add_to_counter(const std::string& counter, int64_t amount);

absl::Status key_timed_out(std::string_view key, absl::Duration timeout);

}  // namespace funcol::detail::store
