// The backends that `init` can be asked for, and how each of them starts.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "bootstrap/bootstrap.h"
#include "transport/backend.h"

namespace funcol::detail {

// Includes the backends that this build lacks.
std::vector<std::string> backend_names();

// The settings that `init` works with, including what the chosen backend decides.
absl::StatusOr<Settings> configure(const InitOptions& options);

// Blocks until all ranks can move host memory. A GPU's backend starts later, on top of the result.
absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& bootstrap);

}  // namespace funcol::detail
