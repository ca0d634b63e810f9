// Starting funcol from PyTorch's store.
#pragma once

#include <absl/time/time.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "funcol/process_group/process_group.h"

namespace funcol::python {

// As funcol::init. Throws DistBackendError, or what a signal's handler raises.
ProcessGroup start_world(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                         absl::Duration timeout);

}  // namespace funcol::python
