#include "store/protocol.h"

#include <absl/strings/numbers.h>

#include "base/status.h"

namespace funcol::detail::store {

bool fill_to(std::string& field, size_t size, std::string_view& input) {
  if (field.size() >= size) return true;
  const std::string_view taken = input.substr(0, size - field.size());
  field.append(taken);
  input.remove_prefix(taken.size());
  return field.size() == size;
}

absl::Status check_sizes(std::string_view key, std::string_view value) {
  if (key.size() >= kMaxKeyBytes) {
    return invalid("a store key of ", key.size(), " bytes is over the limit of ", kMaxKeyBytes - 1);
  }
  if (value.size() > kMaxValueBytes) {
    return invalid("a store value of ", value.size(), " bytes is over the limit of ",
                   kMaxValueBytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> add_to_counter(const std::string& counter, int64_t amount) {
  int64_t total = 0;
  if (!absl::SimpleAtoi(counter, &total)) return invalid("the value is not a counter");
  if (__builtin_add_overflow(total, amount, &total)) return invalid("the counter would overflow");
  return total;
}

absl::Status key_timed_out(std::string_view key, absl::Duration timeout) {
  return absl::DeadlineExceededError(
      text("the store key ", quote(key), " was not set within ", timeout));
}

}  // namespace funcol::detail::store
