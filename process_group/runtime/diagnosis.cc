#include "runtime/diagnosis.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

// Keeps a message readable, and within what a group can announce.
constexpr size_t kMostDetails = 8;

std::string place(const Scene& scene) {
  return text(scene.point_to_point ? "message " : "call ", scene.number, " of group \"",
              scene.group, "\"");
}

}  // namespace

Statement make_statement(const Operation& operation) {
  Statement statement{};
  operation.describe().copy(statement.data(), statement.size() - 1);
  return statement;
}

absl::Status disagreement(const Scene& scene, absl::Span<const int> ranks,
                          absl::Span<const Statement> statements) {
  std::vector<std::pair<std::string_view, std::vector<int>>> sides;
  for (size_t index = 0; index < ranks.size(); ++index) {
    const std::string_view said = statements[index].data();
    auto side = std::find_if(sides.begin(), sides.end(),
                             [&](const auto& known) { return known.first == said; });
    if (side == sides.end()) side = sides.insert(side, {said, {}});
    side->second.push_back(ranks[index]);
  }
  std::string message = text("ranks disagree on ", place(scene), ":");
  for (size_t index = 0; index < std::min(sides.size(), kMostDetails); ++index) {
    message += text(index == 0 ? " " : "; ", name_ranks(sides[index].second), " called ",
                    sides[index].first);
  }
  if (sides.size() > kMostDetails) message += text("; and ", sides.size() - kMostDetails, " more");
  return absl::FailedPreconditionError(message);
}

absl::Status departure(const Scene& scene, const Operation& operation, int waiting,
                       absl::Span<const int> gone, Presence how) {
  return absl::UnavailableError(text(name_ranks(gone),
                                     how == Presence::kDied ? " died or exited" : " left the group",
                                     " before finishing ", place(scene), ", for which rank ",
                                     waiting, " called ", operation.describe()));
}

absl::Status lateness(const Scene& scene, const Operation& operation, int waiting,
                      absl::Span<const int> missing, absl::Duration timeout,
                      const Backend& backend) {
  std::string message =
      text(name_ranks(missing), " did not arrive within ", timeout, " at ", place(scene),
           ", for which rank ", waiting, " called ", operation.describe());
  for (const int rank : missing.subspan(0, kMostDetails)) {
    const std::string last = backend.last_call(rank);
    message += last.empty() ? text("; rank ", rank, " has made no call")
                            : text("; the last call of rank ", rank, " was ", last);
  }
  return absl::DeadlineExceededError(message);
}

absl::Status local_failure(const Scene& scene, const Operation& operation, int rank,
                           const absl::Status& error) {
  return {error.code(), text(error.message(), ", in ", place(scene), ", for which rank ", rank,
                             " called ", operation.describe())};
}

}  // namespace funcol::detail
