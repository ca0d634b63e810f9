// The wording of the errors that fail a group, each of which carries its FailureCause. Ranks are
// ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "diagnostics/failure_cause.h"
#include "transport/rank_state.h"

namespace funcol::detail {

// One rank's call, and its place in a group's order.
struct OpContext {
  // Such as `call 3 of group "tp"`.
  std::string place() const;
  // The place as a number.
  uint64_t id() const;
  // Such as `call 3 of group "tp", all_reduce(float32[4], sum) at train.cc:12`.
  std::string summary() const;
  // Such as `call 3 of group "tp", for which rank 1 called all_reduce(...) at train.cc:12`.
  std::string full_summary() const;

  std::string_view group;
  uint64_t group_key = 0;
  // From 1, among the group's collectives or among the messages from one rank to another.
  uint64_t number = 0;
  bool point_to_point = false;
  int rank = 0;
  // Such as `all_reduce(float32[4], sum) at train.cc:12`.
  std::string call;
};

// One rank's side of a disagreement, in the fixed size in which ranks exchange it.
struct OpDescription {
  static constexpr size_t kMostArgumentBytes = 14332;
  // `objection` is what this rank found wrong, if anything.
  static OpDescription of_call(std::string_view call, const absl::Status& objection);
  // For a rank that could not make the call because of `error` in another group.
  static OpDescription passing_on(const absl::Status& error);

  bool passes_on;
  // The error that is passed on, or else the call's words with the objection's cause.
  PackedStatus<kMostArgumentBytes + 2048> words;
};

// Returns the failure that a side passes on, if any does. `descriptions` are those of `ranks`.
absl::Status disagreement(const OpContext& op, absl::Span<const int> ranks,
                          absl::Span<const OpDescription> descriptions);

// Such as "ranks 2, 3 died or exited before finishing " and then `call`.
absl::Status departure(absl::Span<const int> gone, Presence how, uint64_t group_key,
                       std::string_view call);

// A cut as `rank` sees it, for when no call of that rank has found it.
absl::Status far_side_lost(absl::Span<const int> far_side, int rank, uint64_t group_key);

// Why `shrink` fails on a rank. `unreachable` are ranks that may be alive, and that it cannot
// reach.
absl::Status dropped_from_group(int rank, std::string_view group,
                                absl::Span<const int> unreachable);
absl::Status no_majority(std::string_view group, absl::Span<const int> unreachable);

// `held_up` are the call's missing ranks if they only wait, elsewhere, for the `late` ranks.
// `posted_cycle` says that the late ranks' calls would close a cycle if a thread waited in them.
absl::Status lateness(const OpContext& op, absl::Span<const RankState* const> late,
                      absl::Span<const int> held_up, absl::Duration timeout, bool posted_cycle);

struct CycleLink {
  FailureCause::Edge edge;
  // As OpContext::summary.
  std::string_view call;
};
absl::Status wait_cycle(absl::Span<const CycleLink> links, uint64_t group_key);

// For a `call` of `rank` that waits for data, and that no rank holds up.
absl::Status network_stall(int rank, absl::Span<const int> missing, std::string_view call,
                           absl::Duration timeout, uint64_t group_key);

absl::Status stuck_operand(const OpContext& op, absl::Duration waited);

// `earlier` is the failure that the rank had not recovered from, or OK.
absl::Status aborted(int rank, uint64_t group_key, std::string_view what, std::string_view reason,
                     const absl::Status& earlier);

// An error that arose on the calling rank itself, as the other ranks should read it.
absl::Status local_failure(const OpContext& op, const absl::Status& error);

// One error for two losses, which names the ranks of both.
absl::Status successive_losses(const absl::Status& earlier, const absl::Status& later);

// A call that all ranks have made, and that has not finished on the GPU of `rank` in time.
struct GpuTimeout {
  absl::Status ranks_stopped(absl::Span<const int> stopped) const;
  absl::Status stream_late() const;
  absl::Status unexplained() const;

  int rank;
  uint64_t group_key;
  std::string call;
  absl::Duration timeout;
};

}  // namespace funcol::detail
