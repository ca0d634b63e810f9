#include "diagnostics/failure_messages.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

using enum FailureCause::Kind;

// These limits keep a message readable, and within what a group can announce.
constexpr size_t kMostDetails = 8;
constexpr size_t kMostLinks = 16;

// Of a long description, keeps the call's name, what lies around the first difference from `other`,
// and the call's place.
std::string excerpt(std::string_view description, std::string_view other) {
  constexpr size_t kHead = 80;
  constexpr size_t kAround = 120;
  constexpr size_t kTail = 400;
  const size_t focus = std::ranges::mismatch(description, other).in1 - description.begin();
  std::string kept;
  bool skipping = false;
  for (size_t at = 0; at < description.size(); ++at) {
    const bool keep = at < kHead || at + kTail >= description.size() ||
                      (at + kAround > focus && at < focus + kAround);
    if (keep) kept += description[at];
    if (!keep && !skipping) kept += " ... ";
    skipping = !keep;
  }
  return kept;
}

// What some ranks said, and who they are.
using Party = std::pair<std::string_view, std::vector<int>>;

// Where ranks rightly differ in their sizes, only an objection shows which two ranks matter.
void put_objection_first(std::vector<Party>& sides, absl::Span<const OpDescription> descriptions) {
  const auto* objection = std::ranges::find_if(
      descriptions, [](const OpDescription& side) { return !side.words.cause.view().empty(); });
  if (objection == descriptions.end()) return;
  const std::vector<int> pair = cause_of(objection->words.unpack()).ranks;
  std::ranges::sort(sides, {}, [&](const Party& side) {
    const bool uninvolved = std::ranges::find_first_of(side.second, pair) == side.second.end();
    return std::pair(uninvolved, side.second.front());
  });
}

// Empty if the rank has made no call.
std::string describe_last_call(const LastCall& call) {
  const auto words = [](const LastCall::Text& bytes) {
    return std::string_view(bytes.begin(), std::ranges::find(bytes, '\0'));
  };
  if (call.line < 0) return {};
  return text(words(call.name), " on group \"", words(call.group), "\" at ", words(call.file), ":",
              call.line);
}

std::string last_seen(const RankState& state) {
  const std::string call = state.last_call ? describe_last_call(*state.last_call) : "not reported";
  const char* as_of = state.last_call_is_old ? " when it last answered" : "";
  std::string seen = call.empty()
                         ? text("rank ", state.rank, state.last_call_is_old ? " had" : " has",
                                " made no call", as_of)
                         : text("the last call of rank ", state.rank, " was ", call, as_of);
  if (!state.report.waits.empty()) {
    const WaitReport::Wait& wait = *state.report.waits.begin();
    seen += text(", and it still needs ", name_ranks({wait.missing.begin(), wait.missing.count}),
                 " for ", wait.call.view());
  }
  if (!state.error.ok()) {
    seen += text(", and it has not got past this error: ", state.error.message().substr(0, 1000));
  }
  return seen;
}

absl::Status late_error(std::vector<int> ranks, uint64_t group_key, const std::string& message) {
  return with_cause(absl::DeadlineExceededError(message),
                    {.kind = kLate, .ranks = std::move(ranks), .group = group_key});
}

}  // namespace

std::string OpContext::place() const {
  return text(point_to_point ? "message " : "call ", number, " of group \"", group, "\"");
}

uint64_t OpContext::id() const { return Hash(group_key).add(number).add(point_to_point).value(); }

std::string OpContext::summary() const { return text(place(), ", ", call); }

std::string OpContext::full_summary() const {
  return text(place(), ", for which rank ", rank, " called ", call);
}

OpDescription OpDescription::of_call(std::string_view call, const absl::Status& objection) {
  const std::string said = text(call, objection.ok() ? "" : ", where ", objection.message());
  OpDescription description{};
  description.words.assign(
      with_encoded_cause(absl::FailedPreconditionError(said), encoded_cause(objection)));
  return description;
}

OpDescription OpDescription::passing_on(const absl::Status& error) {
  OpDescription description{true, {}};
  description.words.assign(error);
  return description;
}

absl::Status disagreement(const OpContext& op, absl::Span<const int> ranks,
                          absl::Span<const OpDescription> descriptions) {
  std::vector<Party> sides;
  for (size_t index = 0; index < ranks.size(); ++index) {
    if (descriptions[index].passes_on) return descriptions[index].words.unpack();
    const std::string_view said = descriptions[index].words.message.view();
    auto side = std::ranges::find(sides, said, &Party::first);
    if (side == sides.end()) side = sides.insert(side, {said, {}});
    side->second.push_back(ranks[index]);
  }
  if (sides.size() > kMostDetails) put_objection_first(sides, descriptions.first(ranks.size()));
  std::string message = text("ranks disagree on ", op.place(), ":");
  for (size_t index = 0; index < std::min(sides.size(), kMostDetails); ++index) {
    const auto& [said, who] = sides[index];
    const std::string_view other = sides[index == 0 ? sides.size() - 1 : 0].first;
    message += text(index == 0 ? " " : "; ", name_ranks(who), " called ", excerpt(said, other));
  }
  if (sides.size() > kMostDetails) message += text("; and ", sides.size() - kMostDetails, " more");
  return with_cause(absl::FailedPreconditionError(message),
                    {.kind = kDisagreement, .group = op.group_key});
}

absl::Status departure(absl::Span<const int> gone, Presence how, uint64_t group_key,
                       std::string_view call) {
  const char* going = how == Presence::kCutOff ? "died or became unreachable"
                      : how == Presence::kDied ? "died or exited"
                                               : "left the group";
  return with_cause(
      absl::UnavailableError(text(name_ranks(gone), " ", going, " before finishing ", call)),
      {.kind = is_lost(how) ? kDied : kLeft,
       .ranks = {gone.begin(), gone.end()},
       .group = group_key});
}

absl::Status far_side_lost(absl::Span<const int> far_side, int rank, uint64_t group_key) {
  return with_cause(
      absl::UnavailableError(
          text(name_ranks(far_side), " died or became unreachable from the host of rank ", rank)),
      {.kind = kDied, .ranks = {far_side.begin(), far_side.end()}, .group = group_key});
}

absl::Status dropped_from_group(int rank, std::string_view group,
                                absl::Span<const int> unreachable) {
  const std::string reason =
      unreachable.empty()
          ? "it was excluded, the others did not wait this long, or they cannot all reach its host"
          : text("it cannot reach ", name_ranks(unreachable),
                 ", and only one side of a cut goes on");
  return absl::FailedPreconditionError(
      text("rank ", rank, " was dropped from group \"", group, "\": ", reason));
}

absl::Status no_majority(std::string_view group, absl::Span<const int> unreachable) {
  const std::string others = unreachable.empty() ? "the other ranks" : name_ranks(unreachable);
  return absl::FailedPreconditionError(text("this side of group \"", group,
                                            "\" has no majority: it cannot reach ", others,
                                            ", which may be alive or may have gone on without it"));
}

absl::Status lateness(const OpContext& op, absl::Span<const RankState* const> late,
                      absl::Span<const int> held_up, absl::Duration timeout, bool posted_cycle) {
  std::vector<int> ranks;
  for (const RankState* state : late) ranks.push_back(state->rank);
  std::string message =
      text(name_ranks(ranks), " did not arrive within ", timeout,
           held_up.empty() ? " at " : text(", and so kept ", name_ranks(held_up), " from "),
           op.full_summary());
  if (posted_cycle) message += text("; no thread of ", name_ranks(ranks), " is waiting");
  for (const RankState* state : late.subspan(0, kMostDetails))
    message += text("; ", last_seen(*state));
  return late_error(std::move(ranks), op.group_key, message);
}

absl::Status wait_cycle(absl::Span<const CycleLink> links, uint64_t group_key) {
  std::string message = "ranks wait for each other in a cycle";
  FailureCause cause{.kind = kCycle, .group = group_key};
  for (const auto& [edge, call] : links) {
    cause.ranks.push_back(edge.waiting);
    if (cause.cycle.size() == kMostLinks) continue;
    message += text(cause.cycle.empty() ? ": rank " : "; rank ", edge.waiting, " waits for rank ",
                    edge.awaited, " in ", call);
    cause.cycle.push_back(edge);
  }
  if (links.size() > kMostLinks) message += "; and so on";
  return with_cause(absl::DeadlineExceededError(message), std::move(cause));
}

absl::Status network_stall(int rank, absl::Span<const int> missing, std::string_view call,
                           absl::Duration timeout, uint64_t group_key) {
  const std::string message =
      text("the network brought rank ", rank, " nothing from ", name_ranks(missing), " within ",
           timeout, " for ", call, ", although no rank is late");
  return with_cause(absl::DeadlineExceededError(message), {.group = group_key});
}

absl::Status stuck_operand(const OpContext& op, absl::Duration waited) {
  return late_error({op.rank}, op.group_key,
                    text("rank ", op.rank, " did not arrive within ", waited, " at ", op.place(),
                         ": it is still waiting for an operand of ", op.call));
}

absl::Status aborted(int rank, uint64_t group_key, std::string_view what, std::string_view reason,
                     const absl::Status& earlier) {
  const std::string message = text(
      "rank ", rank, " aborted ", what, reason.empty() ? "" : ": ", reason,
      earlier.ok() || absl::IsAborted(earlier) ? "" : text("; before that, ", earlier.message()));
  return with_cause(absl::AbortedError(message),
                    {.kind = kAborted, .ranks = {rank}, .group = group_key});
}

absl::Status local_failure(const OpContext& op, const absl::Status& error) {
  return with_cause({error.code(), text(error.message(), ", in ", op.full_summary())},
                    {.ranks = {op.rank}, .group = op.group_key});
}

absl::Status successive_losses(const absl::Status& earlier, const absl::Status& later) {
  FailureCause cause = cause_of(later);
  for (const int rank : cause_of(earlier).ranks) cause.ranks.push_back(rank);
  return with_cause({later.code(), text(earlier.message(), "; after that, ", later.message())},
                    std::move(cause));
}

absl::Status GpuTimeout::ranks_stopped(absl::Span<const int> stopped) const {
  return late_error({stopped.begin(), stopped.end()}, group_key,
                    text(name_ranks(stopped), " stopped responding, so rank ", rank,
                         " could not finish ", call, " within ", timeout));
}

absl::Status GpuTimeout::stream_late() const {
  return late_error({rank}, group_key,
                    text("the stream of rank ", rank, " did not reach ", call, " within ", timeout,
                         ": earlier work on it has not finished"));
}

absl::Status GpuTimeout::unexplained() const {
  return late_error(
      {}, group_key,
      text("the GPU of rank ", rank, " did not finish ", call, " within ", timeout,
           ", although all ranks called it: some stream has not reached it, or the ranks ordered "
           "their calls on the GPU differently"));
}

}  // namespace funcol::detail
