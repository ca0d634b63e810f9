// The wording of the errors that fail a group, each of which carries its FailureCause. Ranks are
// ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "diagnostics/failure_cause.h"
#include "runtime/operation.h"
#include "transport/backend.h"

namespace funcol::detail {

// Keeps a message readable, and within what a group can announce.
inline constexpr size_t kMostDetails = 8;

// Where in a group's order something went wrong.
struct OpContext {
  std::string_view group;
  // From 1, among the group's collectives or among the messages from one rank to another.
  uint64_t number;
  bool point_to_point;
  uint64_t group_key = 0;
};

// Such as `call 3 of group "tp"`.
std::string place(const OpContext& context);
// The same as a number.
uint64_t call_id(const OpContext& context);

// One rank's side of a disagreement, in the fixed size in which ranks exchange it.
struct OpDescription {
  // Operation::describe, or else the message that goes with `passed_on`.
  std::array<char, 16380> words;
  // Of the rank's objection, or of the failure that it passes on.
  FixedText<kMostCauseBytes> cause;
  // Not kOk if the rank could not make the call because another group had lost a rank.
  absl::StatusCode passed_on;
};
// `objection` is what this rank found wrong, if anything. `has_failed_groups` tells a group's
// error, as the reason for a refusal, from one that the program made up.
OpDescription make_description(const Operation& operation, const absl::Status& objection,
                               bool has_failed_groups);

// Or the failure that one side passes on.
absl::Status disagreement(const OpContext& context, absl::Span<const int> ranks,
                          absl::Span<const OpDescription> descriptions);

// Such as "ranks 2, 3 died or exited before finishing " and then `call`.
absl::Status departure(absl::Span<const int> gone, Presence how, uint64_t group_key,
                       std::string_view call);
absl::Status departure(const OpContext& context, const Operation& operation, int waiting,
                       absl::Span<const int> gone, Presence how);

// Such as `call 3 of group "tp", all_reduce(float32[4], sum) at train.cc:12`.
std::string describe_call(const OpContext& context, const Operation& operation);

// `held_up` are the call's missing ranks if they only wait for the `late` ones, elsewhere.
absl::Status lateness(const OpContext& context, const Operation& operation, int waiting,
                      absl::Span<const int> late, absl::Span<const int> held_up,
                      absl::Duration timeout, absl::Span<const std::string> details);

absl::Status stuck_operand(const OpContext& context, const Operation& operation, int rank,
                           absl::Duration waited);

// `plight` is the failure that the rank had not got over, or OK.
absl::Status aborted(int rank, uint64_t group_key, std::string_view what, std::string_view reason,
                     const absl::Status& plight);

// An error that arose on `rank` itself, as the other ranks should read it.
absl::Status local_failure(const OpContext& context, const Operation& operation, int rank,
                           const absl::Status& error);

}  // namespace funcol::detail
