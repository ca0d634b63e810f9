// Follows what other ranks report, to find why a call stands still. Ranks are ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/diagnosis.h"
#include "runtime/rank_reports.h"

namespace funcol::detail {

// For ranks that have gone: the earliest failure that one of them had met, or OK.
absl::Status cause_of_going(const Backend& backend, absl::Span<const int> gone);

class Inquiry {
 public:
  // Into a call of `rank`, which has waited for `missing` from `since` until `now`.
  Inquiry(Backend& backend, int rank, std::vector<int> missing, absl::Duration since,
          absl::Duration now);

  // A failure that has stopped a missing rank and that this call should share at once, or OK: the
  // loss of a rank, unless the program knew of `known_gone` and called anyway, or a cycle.
  absl::Status contagion(int known_gone) const;
  // The cycle, if no rank that the call depends on can ever move, and otherwise OK.
  absl::Status deadlock(const Scene& scene, const Operation& operation);
  // The error once time has run out; OK if no rank is missing any more.
  absl::Status timeout(const Scene& scene, const Operation& operation, absl::Duration limit);

 private:
  // Reads the reports of all that the call depends on. A report older than `oldest` is from a rank
  // that has stopped.
  void explore(absl::Duration oldest);
  // The ranks at the ends of the waits, looking past those that are at least this attentive.
  std::vector<int> ends(Attention least) const;
  absl::Status cycle(const Scene& scene, const Operation& operation) const;
  std::string last_seen(int rank) const;

  Backend& backend_;
  int rank_;
  std::vector<int> missing_;
  absl::Duration since_;
  absl::Duration now_;
  // With no waits for a rank that is not known to be waiting.
  std::map<int, WaitReport> reports_;
};

}  // namespace funcol::detail
