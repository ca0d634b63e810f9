// Finds out what is at a path: funcol's checkpoint, a Hugging Face model, or nothing.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "checkpoint/generation.h"
#include "checkpoint/index.h"

namespace funcol::detail::checkpoint {

// What one rank reads for all, so that all open the same state.
struct Listing {
  // A safetensors file that funcol did not write.
  struct ForeignFile {
    static auto fields(auto& self) { return std::tie(self.name, self.bytes, self.header); }

    std::string name;
    int64_t bytes = 0;
    std::string header;
  };

  static auto fields(auto& self) {
    return std::tie(self.file_name, self.index, self.weight_map, self.files);
  }

  // The last part of the path if that names a file, and empty for a folder.
  std::string file_name;
  // The text of funcol's index, or else empty, and then the other fields count.
  std::string index;
  // Empty for a single file.
  WeightMap weight_map;
  std::vector<ForeignFile> files;
};

// Gives kNotFound only if nothing has been saved at `path`. For funcol's checkpoint, checks the
// size of each file and sets `lock`.
absl::StatusOr<Listing> discover(const std::string& path, GenerationLock& lock);

// `folder` is only for naming files in errors.
absl::StatusOr<Index> index_of(const Listing& listing, const std::string& folder);

}  // namespace funcol::detail::checkpoint
