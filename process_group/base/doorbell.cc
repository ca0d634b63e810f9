#include "base/doorbell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace funcol::detail {

void Doorbell::sleep(uint32_t ticket, absl::Duration limit) {
  const timespec relative = absl::ToTimespec(limit);
  syscall(SYS_futex, &word_, FUTEX_WAIT, ticket,
          limit == absl::InfiniteDuration() ? nullptr : &relative, nullptr, 0);
}

void Doorbell::wake(uint32_t word) {
  // If the exchange fails, another ringer has already advanced the count and wakes the sleepers.
  if (word_.compare_exchange_strong(word, word + 1)) {
    syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }
}

}  // namespace funcol::detail
