// Ranks that the driver starts for itself, as processes or as threads. The driver talks only to
// rank 0, whose first message is a greeting that says how starting went.
#pragma once

#include <string>

#include "funcol/process_group/detail/unique_function.h"
#include "workload/job/job.h"
#include "workload/job/message_socket.h"

namespace funcol::tools {

// After a loss, how long the survivors have to end by themselves.
inline constexpr absl::Duration kGraceAfterLoss = absl::Seconds(5);

struct OwnRanks {
  // Closing this socket tells the ranks to end.
  MessageSocket to_leader;
  // Waits up to `grace` for the ranks to end, and says what went wrong, if anything. Must be called
  // exactly once.
  detail::UniqueFunction<std::string(absl::Duration grace)> await_end;
};

// The driver outlives these ranks, so it can report any rank's crash and go on with new ranks. The
// launcher blocks and handles signals, so it runs in a forked child; this process must have no
// other threads.
absl::StatusOr<OwnRanks> start_rank_processes(const JobOptions& options, int ranks);
// The whole life of one process of start_rank_processes. Returns its exit status.
int serve_driver(const JobOptions& options);

// A rank that crashes takes the driver with it, and a rank that never ends is left behind.
absl::StatusOr<OwnRanks> start_rank_threads(const JobOptions& options, int ranks);

absl::StatusOr<Platform> decode_greeting(const std::string& greeting);

}  // namespace funcol::tools
