#include "runtime/diagnosis.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

using enum FailureCause::Kind;

// Of a long description, keeps the call's name, what lies around `focus`, and the call's place.
std::string excerpt(std::string_view description, size_t focus) {
  constexpr size_t kHead = 80;
  constexpr size_t kAround = 120;
  constexpr size_t kTail = 400;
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

size_t first_difference(std::string_view left, std::string_view right) {
  return std::mismatch(left.begin(), left.end(), right.begin(), right.end()).first - left.begin();
}

// What some ranks said, and who they are.
using Party = std::pair<std::string_view, std::vector<int>>;

// Where ranks rightly differ in their sizes, only an objection shows which two of them matter.
void put_objection_first(std::vector<Party>& sides, absl::Span<const OpDescription> descriptions) {
  const auto* objection = std::ranges::find_if(descriptions, [](const OpDescription& description) {
    return !description.cause.view().empty();
  });
  if (objection == descriptions.end()) return;
  const std::vector<int> pair =
      cause_of(with_encoded_cause(absl::FailedPreconditionError(""), objection->cause.view()))
          .ranks;
  std::stable_partition(sides.begin(), sides.end(), [&](const Party& side) {
    return std::ranges::find_first_of(side.second, pair) != side.second.end();
  });
}

}  // namespace

std::string place(const OpContext& context) {
  return text(context.point_to_point ? "message " : "call ", context.number, " of group \"",
              context.group, "\"");
}

uint64_t call_id(const OpContext& context) {
  return Hash(context.group_key).add(context.number).add(context.point_to_point).value();
}

OpDescription make_description(const Operation& operation, const absl::Status& objection,
                               bool has_failed_groups) {
  constexpr size_t kRoomForTheRest = 2048;
  OpDescription description{};
  std::string said = operation.describe(description.words.size() - kRoomForTheRest);
  if (!objection.ok()) said += text(", where ", objection.message());
  description.cause.assign(encoded_cause(objection));
  const absl::Status reason = operation.reason_refused();
  if (has_failed_groups && (absl::IsUnavailable(reason) || absl::IsDeadlineExceeded(reason))) {
    said = std::string(reason.message());
    description.passed_on = reason.code();
    description.cause.assign(encoded_cause(reason));
  }
  said.copy(description.words.data(), description.words.size() - 1);
  return description;
}

absl::Status disagreement(const OpContext& context, absl::Span<const int> ranks,
                          absl::Span<const OpDescription> descriptions) {
  std::vector<Party> sides;
  for (size_t index = 0; index < ranks.size(); ++index) {
    const std::string_view said = descriptions[index].words.data();
    if (const absl::StatusCode code = descriptions[index].passed_on;
        code != absl::StatusCode::kOk) {
      return with_encoded_cause({code, std::string(said)}, descriptions[index].cause.view());
    }
    auto side = std::find_if(sides.begin(), sides.end(),
                             [&](const auto& known) { return known.first == said; });
    if (side == sides.end()) side = sides.insert(side, {said, {}});
    side->second.push_back(ranks[index]);
  }
  if (sides.size() > kMostDetails) put_objection_first(sides, descriptions.first(ranks.size()));
  std::string message = text("ranks disagree on ", place(context), ":");
  for (size_t index = 0; index < std::min(sides.size(), kMostDetails); ++index) {
    message += text(index == 0 ? " " : "; ", name_ranks(sides[index].second), " called ",
                    excerpt(sides[index].first,
                            first_difference(sides[index].first,
                                             sides[index == 0 ? sides.size() - 1 : 0].first)));
  }
  if (sides.size() > kMostDetails) message += text("; and ", sides.size() - kMostDetails, " more");
  return with_cause(absl::FailedPreconditionError(message),
                    {.kind = kDisagreement, .group = context.group_key});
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

absl::Status departure(const OpContext& context, const Operation& operation, int waiting,
                       absl::Span<const int> gone, Presence how) {
  return departure(
      gone, how, context.group_key,
      text(place(context), ", for which rank ", waiting, " called ", operation.describe()));
}

std::string describe_call(const OpContext& context, const Operation& operation) {
  constexpr size_t kMostArgumentBytes = 160;
  return text(place(context), ", ", operation.describe(kMostArgumentBytes));
}

absl::Status lateness(const OpContext& context, const Operation& operation, int waiting,
                      absl::Span<const int> late, absl::Span<const int> held_up,
                      absl::Duration timeout, absl::Span<const std::string> details) {
  std::string message =
      text(name_ranks(late), " did not arrive within ", timeout,
           held_up.empty() ? " at " : text(", and so kept ", name_ranks(held_up), " from "),
           place(context), ", for which rank ", waiting, " called ", operation.describe());
  for (const std::string& detail : details) message += text("; ", detail);
  return with_cause(
      absl::DeadlineExceededError(message),
      {.kind = kLate, .ranks = {late.begin(), late.end()}, .group = context.group_key});
}

absl::Status stuck_operand(const OpContext& context, const Operation& operation, int rank,
                           absl::Duration waited) {
  const std::string message =
      text("rank ", rank, " did not arrive within ", waited, " at ", place(context),
           ": it is still waiting for an operand of ", operation.describe());
  return with_cause(absl::DeadlineExceededError(message),
                    {.kind = kLate, .ranks = {rank}, .group = context.group_key});
}

absl::Status aborted(int rank, uint64_t group_key, std::string_view what, std::string_view reason,
                     const absl::Status& plight) {
  const std::string message =
      text("rank ", rank, " aborted ", what, reason.empty() ? "" : ": ", reason,
           plight.ok() || absl::IsAborted(plight) ? "" : text("; before that, ", plight.message()));
  return with_cause(absl::AbortedError(message),
                    {.kind = kAborted, .ranks = {rank}, .group = group_key});
}

absl::Status local_failure(const OpContext& context, const Operation& operation, int rank,
                           const absl::Status& error) {
  const std::string message = text(error.message(), ", in ", place(context), ", for which rank ",
                                   rank, " called ", operation.describe());
  return with_cause({error.code(), message}, {.ranks = {rank}, .group = context.group_key});
}

}  // namespace funcol::detail
