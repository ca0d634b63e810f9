#pragma once

#include <absl/types/span.h>

#include <cstdint>

#include "funcol/process_group/process_group.h"
#include "mpi_peer.h"

namespace funcol::tools::speed {

// Prints a line for each collective and size: its name, the bytes, and the microseconds of the
// MPI peer, of funcol's own tensors and of borrowed memory. Throws if the results differ.
void time_against(Peer& peer, const ProcessGroup& world, absl::Span<const int64_t> sizes);

}  // namespace funcol::tools::speed
