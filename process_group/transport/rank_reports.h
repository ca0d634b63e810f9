// What a rank tells all others about itself, so that they can find the cause of a wait. Ranks are
// ranks of the world, and times are monotonic_now's.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "transport/packed_status.h"

namespace funcol::detail {

inline constexpr absl::Duration kLongAgo = -absl::InfiniteDuration();

// How closely a rank's program is attending to its calls.
enum class WaitState : uint8_t {
  kElsewhere,
  kWaiting,  // Some thread waits for, or polls, a call that stands still.
  kParked,   // The only thread that has ever called waits, with no limit, for other ranks.
};

// A rank's calls that stand still for other ranks.
struct WaitReport {
  struct Wait {
    absl::Duration since;
    // As Channel::confirmed.
    absl::Duration confirmed;
    // Some of them, if there are more.
    int missing_count = 0;
    std::array<int, 32> missing{};
    // Such as `call 3 of group "tp", all_reduce(float32[4], sum) at train.cc:12`.
    FixedText<384> call;
    uint64_t call_id = 0;
    // A thread is blocked in this call, or in something that needs it.
    bool awaited = true;
    // It holds up the rank's later calls on its GPU.
    bool on_device = false;
  };

  absl::Duration written;
  // When a rank that uses a GPU last showed that it runs. Other hosts have its ProbeState instead.
  absl::Duration alive = {};
  WaitState state = WaitState::kElsewhere;
  // A further call stands still, and the rank is still finding out for whom.
  bool unsure = false;
  int count = 0;
  // If there are more, those that are awaited take precedence.
  std::array<Wait, 6> waits{};
};

// How current the copy of another rank's reports is. On this host there is no copy.
struct ProbeState {
  // When the latest question that it has answered was asked.
  absl::Duration answered = absl::InfiniteDuration();
  // Since when it has owed an answer.
  absl::Duration silent_since = absl::InfiniteDuration();
};

// The failure that a rank has met and not got over.
struct ErrorReport {
  static ErrorReport of(const absl::Status& error, absl::Duration since) {
    ErrorReport report{.code = error.code(), .since = since, .message = {}, .payload = {}};
    report.message.assign({error.message().data(), error.message().size()});
    report.payload.assign(encoded_cause(error));
    return report;
  }
  absl::Status cause() const {
    return with_encoded_cause({code, std::string(message.view())}, payload.view());
  }

  // kOk if there is none.
  absl::StatusCode code = absl::StatusCode::kOk;
  absl::Duration since;
  FixedText<4000> message;
  FixedText<kMostCauseBytes> payload;
};

}  // namespace funcol::detail
