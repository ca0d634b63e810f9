// Finds flight records on disk, and reads those of one world.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

inline constexpr int kMaxFolderDepth = 4;

// Each path is a file, or a folder that is searched. `world` is the start of a world's id, or empty
// for the world that wrote last.
absl::StatusOr<History> load_history(const std::vector<std::string>& paths,
                                     const std::string& world);

// Where the library writes when it is not told where.
std::string default_record_folder();

}  // namespace funcol::tools::flight
