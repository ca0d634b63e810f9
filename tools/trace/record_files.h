// Finds flight records on disk, and reads those of one world.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

// Each path is a file, or a folder that is searched. `world` is the start of a world's id, or empty
// for the world that wrote last.
absl::StatusOr<History> load_history(const std::vector<std::string>& paths,
                                     const std::string& world);

}  // namespace funcol::tools::flight
