// For a call whose work takes long and blocks, such as a save: it runs on a thread of its own.
#pragma once

#include <absl/status/status.h>

#include <string>

#include "base/call.h"
#include "funcol/future.h"
#include "funcol/process_group/detail/unique_function.h"
#include "funcol/process_group/process_group.h"

namespace funcol::detail {

using BackgroundBody = UniqueFunction<absl::Status(const ProcessGroup& own_group)>;

// Every rank of `group` calls. `body` runs once all have, and once this rank's earlier calls with
// the same `subject` have finished. It gets a new group of the same ranks, so its collectives have
// no place in the caller's order. Errors name the call and the subject. A process that exits with
// status 0 first waits for the call.
Future<void> run_in_background(const ProcessGroup& group, const Call& call, std::string subject,
                               BackgroundBody body);

// Blocks until the calls with that `subject` that this rank has made so far have finished.
void await_background_calls(const ProcessGroup& group, const std::string& subject);

}  // namespace funcol::detail
