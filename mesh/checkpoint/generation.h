// A checkpoint's folder holds one index, and a subfolder for each save, called a generation.
//
// A generation begins with an empty pending index. The commit fills that and renames it over the
// folder's index, so a generation that has data and no pending index was once committed. Whoever
// writes or reads a generation holds a shared lock on it, and removing it takes an exclusive lock.
// No save waits for a lock, and two jobs may save to one folder: the later commit wins.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

namespace funcol::detail::checkpoint {

inline constexpr std::string_view kIndexName = "funcol.index.json";

// The name, within its generation, of one of a rank's files.
std::string data_file_name(int rank, int part);
std::string checksum_file_of(std::string_view data_file);

// Keeps a generation from being removed, until it is destroyed or its process ends.
using GenerationLock = std::shared_ptr<const void>;

// Waits while a sweep holds the generation. Null if it has been removed, or has no lock file.
absl::StatusOr<GenerationLock> lock_generation(const std::string& folder, const std::string& name);

struct NewGeneration {
  std::string name;
  GenerationLock lock;
};

// Also makes `folder` if it is not there, and sweeps its uncommitted generations.
absl::StatusOr<NewGeneration> create_generation(const std::string& folder);
// Makes `index` the folder's, durably. The generation's files have been synced.
absl::Status commit_generation(const std::string& folder, const std::string& name,
                               std::string_view index);

enum class Sweep { kUncommitted, kAllButCurrent };
// Removes generations that nobody has locked, and of those only the files that funcol writes.
// What cannot be removed is left for the next sweep.
void remove_generations(const std::string& folder, Sweep sweep);

absl::StatusOr<bool> has_committed_generation(const std::string& folder);

}  // namespace funcol::detail::checkpoint
