#pragma once

#include <absl/status/statusor.h>

#include "funcol/process_group/process_group.h"

namespace funcol {

// Rank `rank` of a world whose other ranks are stand-ins, to trace what a program would send. Its
// calls check their arguments and finish at once. They read and write no data, so meta tensors of
// any device will do, and their results are meta tensors. Where a call would learn sizes from the
// other ranks and is given none, each is taken to send here what this rank sends to it. Fails only
// for a rank or size out of range.
absl::StatusOr<ProcessGroup> init_dry_run(int rank, int size);

}  // namespace funcol
