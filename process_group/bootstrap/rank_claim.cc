#include "bootstrap/rank_claim.h"

#include <absl/strings/numbers.h>

#include <optional>

#include "base/processes.h"
#include "base/status.h"

namespace funcol::detail::store {
namespace {

// A claim takes a few requests, so one that is unfinished after this long was made by the dead.
constexpr absl::Duration kClaimLimit = absl::Seconds(2);

std::optional<pid_t> running_process_named(const std::string& name) {
  pid_t pid = 0;
  const bool running =
      absl::SimpleAtoi(name.substr(0, name.find(' ')), &pid) && name_process(pid) == name;
  return running ? std::optional(pid) : std::nullopt;
}

}  // namespace

// Claims queue up by a counter. Each reads who had the rank after the one before it, and writes who
// has it now, so of two that are made at once exactly one succeeds.
absl::Status claim_rank(Store& store, const std::string& key_prefix, int rank,
                        const std::string& own_name) {
  const std::string claims = text(key_prefix, "claims/", rank);
  FUNCOL_ASSIGN_OR_RETURN(const int64_t claim, store.add(claims, 1));
  std::string holder = own_name;
  std::optional<pid_t> rival;
  if (claim > 1) {
    const std::string earlier_key = text(claims, '/', claim - 1);
    const absl::StatusOr<std::string> earlier = store.get(earlier_key, kClaimLimit);
    if (!earlier.ok() && !absl::IsDeadlineExceeded(earlier.status())) return earlier.status();
    if (earlier.ok() && *earlier != own_name) rival = running_process_named(*earlier);
    if (rival) holder = *earlier;
    FUNCOL_RETURN_IF_ERROR(store.erase(earlier_key).status());
  }
  FUNCOL_RETURN_IF_ERROR(store.set(text(claims, '/', claim), holder));
  if (!rival) return absl::OkStatus();
  return absl::FailedPreconditionError(
      text("rank ", rank, " is taken by process ", *rival,
           "; give each process its own RANK, and each job its own MASTER_PORT"));
}

}  // namespace funcol::detail::store
