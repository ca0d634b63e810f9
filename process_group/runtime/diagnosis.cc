#include "runtime/diagnosis.h"

#include <algorithm>
#include <charconv>
#include <memory>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

constexpr std::string_view kObjection = ", where ";

// Of a long statement, keeps the call's name, what lies around `focus`, and the call's place.
std::string excerpt(std::string_view statement, size_t focus) {
  constexpr size_t kHead = 80;
  constexpr size_t kAround = 120;
  constexpr size_t kTail = 400;
  std::string kept;
  bool skipping = false;
  for (size_t at = 0; at < statement.size(); ++at) {
    const bool keep = at < kHead || at + kTail >= statement.size() ||
                      (at + kAround > focus && at < focus + kAround);
    if (keep) kept += statement[at];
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
void put_objection_first(std::vector<Party>& sides) {
  const auto objector = std::ranges::find_if(sides, [](const Party& side) {
    return side.first.find(kObjection) != std::string_view::npos;
  });
  if (objector == sides.end()) return;
  const std::string_view objection = objector->first.substr(objector->first.rfind(kObjection));
  std::stable_partition(sides.begin(), sides.end(), [&](const Party& side) {
    return std::ranges::any_of(side.second, [&](int rank) {
      return objection.find(text("rank ", rank, " ")) != std::string_view::npos;
    });
  });
}

}  // namespace

std::string place(const Scene& scene) {
  return text(scene.point_to_point ? "message " : "call ", scene.number, " of group \"",
              scene.group, "\"");
}

Statement make_statement(const Operation& operation, const absl::Status& objection,
                         bool has_failed_groups) {
  constexpr size_t kRoomForTheRest = 2048;
  Statement statement{};
  std::string said = operation.describe(statement.words.size() - kRoomForTheRest);
  if (!objection.ok()) said += text(kObjection, objection.message());
  const absl::Status reason = operation.reason_refused();
  if (has_failed_groups && (absl::IsUnavailable(reason) || absl::IsDeadlineExceeded(reason))) {
    said = std::string(reason.message());
    statement.passed_on = reason.code();
  }
  said.copy(statement.words.data(), statement.words.size() - 1);
  return statement;
}

absl::Status disagreement(const Scene& scene, absl::Span<const int> ranks,
                          absl::Span<const Statement> statements) {
  std::vector<Party> sides;
  for (size_t index = 0; index < ranks.size(); ++index) {
    const std::string_view said = statements[index].words.data();
    if (const absl::StatusCode code = statements[index].passed_on; code != absl::StatusCode::kOk) {
      return {code, std::string(said)};
    }
    auto side = std::find_if(sides.begin(), sides.end(),
                             [&](const auto& known) { return known.first == said; });
    if (side == sides.end()) side = sides.insert(side, {said, {}});
    side->second.push_back(ranks[index]);
  }
  if (sides.size() > kMostDetails) put_objection_first(sides);
  std::string message = text("ranks disagree on ", place(scene), ":");
  for (size_t index = 0; index < std::min(sides.size(), kMostDetails); ++index) {
    message += text(index == 0 ? " " : "; ", name_ranks(sides[index].second), " called ",
                    excerpt(sides[index].first,
                            first_difference(sides[index].first,
                                             sides[index == 0 ? sides.size() - 1 : 0].first)));
  }
  if (sides.size() > kMostDetails) message += text("; and ", sides.size() - kMostDetails, " more");
  return absl::FailedPreconditionError(message);
}

std::string_view describe_going(Presence how) {
  if (how == Presence::kCutOff) return "died or became unreachable";
  return how == Presence::kDied ? "died or exited" : "left the group";
}

absl::Status departure(const Scene& scene, const Operation& operation, int waiting,
                       absl::Span<const int> gone, Presence how) {
  return absl::UnavailableError(text(name_ranks(gone), " ", describe_going(how),
                                     " before finishing ", place(scene), ", for which rank ",
                                     waiting, " called ", operation.describe()));
}

std::optional<int> lost_rank(const absl::Status& error) {
  const std::string_view words(error.message().data(), error.message().size());
  const size_t verb = std::min(words.find(" died or "), words.find(" left the group"));
  if (!absl::IsUnavailable(error) || !words.starts_with("rank") || verb == std::string_view::npos) {
    return std::nullopt;
  }
  int rank = 0;
  const char* digits = words.data() + words.find(' ') + 1;
  const bool read = std::from_chars(digits, std::to_address(words.end()), rank).ec == std::errc();
  return read ? std::optional(rank) : std::nullopt;
}

std::string describe_call(const Scene& scene, const Operation& operation) {
  constexpr size_t kMostArgumentBytes = 160;
  return text(place(scene), ", ", operation.describe(kMostArgumentBytes));
}

absl::Status lateness(const Scene& scene, const Operation& operation, int waiting,
                      absl::Span<const int> late, absl::Span<const int> held_up,
                      absl::Duration timeout, absl::Span<const std::string> details) {
  std::string message =
      text(name_ranks(late), " did not arrive within ", timeout,
           held_up.empty() ? " at " : text(", and so kept ", name_ranks(held_up), " from "),
           place(scene), ", for which rank ", waiting, " called ", operation.describe());
  for (const std::string& detail : details) message += text("; ", detail);
  return absl::DeadlineExceededError(message);
}

absl::Status stuck_operand(const Scene& scene, const Operation& operation, int rank,
                           absl::Duration waited) {
  return absl::DeadlineExceededError(text("rank ", rank, " did not arrive within ", waited, " at ",
                                          place(scene), ": it is still waiting for an operand of ",
                                          operation.describe()));
}

absl::Status aborted(int rank, std::string_view what, std::string_view reason,
                     const absl::Status& plight) {
  return absl::AbortedError(text(
      "rank ", rank, " aborted ", what, reason.empty() ? "" : ": ", reason,
      plight.ok() || absl::IsAborted(plight) ? "" : text("; before that, ", plight.message())));
}

absl::Status local_failure(const Scene& scene, const Operation& operation, int rank,
                           const absl::Status& error) {
  return {error.code(), text(error.message(), ", in ", place(scene), ", for which rank ", rank,
                             " called ", operation.describe())};
}

}  // namespace funcol::detail
