// Whether a rank has arrived at a call. A channel between hosts, the live diagnosis and `funcol
// trace` each gather evidence in their own way, and all judge it by this rule.
#pragma once

#include <absl/time/time.h>

namespace funcol::detail {

enum class Arrival {
  kArrived,
  kAbsent,   // By the rank's own account.
  kSilent,   // The rank gives no account, as when it is stopped or dead.
  kUnknown,  // The rank's account is too old to tell.
};

// A rank's latest account of itself: its answer to a probe, or its flight record.
struct ArrivalEvidence {
  bool arrived = false;
  // The caller has given up on a newer account.
  bool silent = false;
  // When the account was given.
  absl::Duration as_of = -absl::InfiniteDuration();
};

// Only an account from `since` on can show that the rank is absent.
inline Arrival judge_arrival(const ArrivalEvidence& evidence, absl::Duration since) {
  if (evidence.arrived) return Arrival::kArrived;
  if (evidence.silent) return Arrival::kSilent;
  return evidence.as_of >= since ? Arrival::kAbsent : Arrival::kUnknown;
}

}  // namespace funcol::detail
