// What a rank tells all others about itself, so that they can find the cause of a wait. Ranks are
// ranks of the world, and times are monotonic_now's.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <array>
#include <cstdint>
#include <optional>

#include "transport/packed_status.h"

namespace funcol::detail {

inline constexpr absl::Duration kLongAgo = -absl::InfiniteDuration();

enum class Presence : uint32_t { kPresent = 0, kLeft = 1, kDied = 2, kCutOff = 3 };

constexpr bool is_lost(Presence presence) {
  return presence == Presence::kDied || presence == Presence::kCutOff;
}

// A vector that fits in shared memory. It ignores the items that it has no room for.
template <class T, size_t kCapacity>
struct FixedList {
  void push_back(const T& item) {
    if (!full()) items[count++] = item;
  }
  template <class Range>
  void append(const Range& more) {
    for (const T& item : more) push_back(item);
  }
  bool empty() const { return count == 0; }
  bool full() const { return count == kCapacity; }
  const T* begin() const { return items.data(); }
  const T* end() const { return items.data() + count; }

  size_t count = 0;
  std::array<T, kCapacity> items{};
};

// Whether a rank's program is blocked in its calls.
enum class WaitState : uint8_t {
  kNotWaiting,
  kWaiting,  // Some thread waits for, or polls, a stalled call.
  kParked,   // The only thread that has ever called waits, with no limit, for other ranks.
};

// A rank's calls that are stalled on other ranks.
struct WaitReport {
  struct Wait {
    absl::Duration since;
    // As MissingRanks::confirmed.
    absl::Duration confirmed;
    FixedList<int, 32> missing = {};
    // Such as `call 3 of group "tp", all_reduce(float32[4], sum) at train.cc:12`.
    FixedText<384> call = {};
    uint64_t call_id = 0;
    // A thread is blocked in this call, or in something that needs it.
    bool awaited = true;
    // The call holds up the rank's later calls on its GPU.
    bool on_device = false;
  };

  absl::Duration written;
  // The last sign of life of a rank that uses a GPU. Other hosts go by their ProbeState instead.
  absl::Duration alive = {};
  WaitState state = WaitState::kNotWaiting;
  // A further call is stalled, and the rank is still finding out on whom.
  bool unsure = false;
  // Awaited calls take precedence for the room.
  FixedList<Wait, 6> waits = {};
};

// How current this rank's copy of another's state is. The defaults mean that it is always current.
struct ProbeState {
  // When the latest probe that the peer has answered was sent.
  absl::Duration answered = absl::InfiniteDuration();
  // Since when the peer has owed an answer.
  absl::Duration silent_since = absl::InfiniteDuration();
};

// A rank's latest call. Each text ends at a NUL, or at the end of its array.
struct LastCall {
  using Text = std::array<char, 128>;

  Text name{};
  Text group{};
  Text file{};
  // Negative if the rank has made no call.
  int line = -1;
};

// All that is known of a rank. A rank's last state can be read after it has stopped.
struct RankState {
  int rank = 0;
  Presence presence = Presence::kPresent;
  ProbeState probe = {};
  // Absent if the rank has not said.
  std::optional<LastCall> last_call = {};
  // The rank has been silent for long enough to have made later calls.
  bool last_call_is_old = false;
  WaitReport report = {};
  // The failure that the rank has met and not recovered from, or OK.
  absl::Status error = {};
  absl::Duration error_since = {};
};

}  // namespace funcol::detail
