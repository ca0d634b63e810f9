#include "nccl/culprits.h"

#include <algorithm>
#include <set>

#include "base/deadline.h"
#include "base/status.h"
#include "runtime/communicator.h"
#include "runtime/diagnosis.h"
#include "transport/question_pace.h"

namespace funcol::detail::nccl {
namespace {

// Whether the job's work on the GPU involves `rank` of its group.
bool involves(const Job& job, int rank) {
  return rank != job.rank && std::ranges::any_of(job.parts, [&](const Job::Part& part) {
           return !part.is_message() || part.route.peer == rank;
         });
}

// A failure that `rank` of the group has met and not got over, unless this rank knew of it.
absl::Status failure_of(const Job& job, int rank) {
  const Communicator& group = *job.group;
  const absl::Status cause = group.backend().plight_of(group.world_ranks()[rank]).cause();
  return group.engine().plight().knew_of(cause, job.epoch) ? absl::OkStatus() : cause;
}

// The deaths of all ranks of the job's group for which `concerns` holds, or else OK.
absl::Status deaths_among(const Job& job, absl::FunctionRef<bool(int rank)> concerns) {
  std::vector<int> dead;
  Presence how = Presence::kDied;
  absl::Status explanation;
  for (int rank = 0; rank < job.group->size(); ++rank) {
    if (!concerns(rank)) continue;
    const Presence presence = job.group->membership().presence(rank);
    if (!is_lost(presence)) continue;
    // An abort explains no death.
    if (const absl::Status earlier = failure_of(job, rank);
        !earlier.ok() && !absl::IsAborted(earlier)) {
      explanation.Update(earlier);
      continue;
    }
    dead.push_back(job.group->world_ranks()[rank]);
    if (presence == Presence::kCutOff) how = presence;
  }
  return dead.empty() ? explanation : departure(dead, how, job.group->key(), describe(job));
}

bool is_silent(Backend& backend, int rank, absl::Duration silence) {
  const absl::Duration now = monotonic_now();
  const Contact contact = backend.ask_after(rank, now - silence / 4);
  const bool on_this_host = contact.answered == absl::InfiniteDuration();
  return now - (on_this_host ? backend.waits_of(rank).alive : contact.silent_since) >= silence;
}

}  // namespace

std::string describe(const Job& job) {
  const std::lock_guard lock(job.words_mutex);
  return text(job.parts.front().operation->describe(), " on group \"", job.group->name(), "\"");
}

absl::Status find_death(const Job& job) {
  return deaths_among(job, [&](int rank) { return involves(job, rank); });
}

absl::Status find_failed_rank(const Job& job) {
  absl::Status failure = deaths_among(job, [&](int rank) { return rank != job.rank; });
  for (int rank = 0; rank < job.group->size() && failure.ok(); ++rank) {
    if (rank != job.rank) failure = failure_of(job, rank);
  }
  return failure;
}

std::vector<int> find_stopped_ranks(const Job& job, absl::Duration silence) {
  const Communicator& group = *job.group;
  // In a large group each rank watches the next few, and word of a stopped one passes round.
  std::set<int> suspects;
  for (int step = 1, watched = 0; step < group.size() && watched < kSmallGroup; ++step) {
    const int rank = (job.rank + step) % group.size();
    if (!involves(job, rank) || group.membership().presence(rank) != Presence::kPresent) continue;
    ++watched;
    suspects.insert(group.world_ranks()[rank]);
    const WaitReport report = group.backend().waits_of(group.world_ranks()[rank]);
    for (const WaitReport::Wait& wait : absl::MakeSpan(report.waits).first(report.count)) {
      // A call on the host holds up no work on that rank's GPU.
      if (wait.on_device)
        suspects.insert(wait.missing.begin(), wait.missing.begin() + wait.missing_count);
    }
  }
  std::vector<int> stopped;
  for (const int rank : suspects) {
    if (rank != job.world_rank && is_silent(group.backend(), rank, silence))
      stopped.push_back(rank);
  }
  return stopped;
}

}  // namespace funcol::detail::nccl
