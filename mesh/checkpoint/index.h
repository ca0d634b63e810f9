// The index says which file holds each piece of each tensor. Parsers' errors are kInvalidArgument.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/grid.h"
#include "checkpoint/safetensors.h"

namespace funcol::detail::checkpoint {

inline constexpr int64_t kFormatVersion = 1;

struct IndexedFile {
  friend bool operator==(const IndexedFile&, const IndexedFile&) = default;

  // Relative to the index's folder.
  std::string name;
  int64_t bytes = 0;
  uint64_t header_checksum = 0;
};

// Tensors that are cut alike share a Sharding, which keeps the index of a large job small.
struct Sharding {
  friend auto operator<=>(const Sharding&, const Sharding&) = default;

  Grid grid;
  // For each piece, a place in Index::files. The piece has its tensor's name in that file.
  std::vector<int64_t> files;
};

struct IndexedTensor {
  friend bool operator==(const IndexedTensor&, const IndexedTensor&) = default;

  // As safetensors names it.
  std::string dtype;
  // A place in Index::shardings.
  int64_t sharding = 0;
};

struct Index {
  friend bool operator==(const Index&, const Index&) = default;

  // The name of the folder that holds the files. Empty if funcol did not write them, and then they
  // have no checksums.
  std::string generation;
  Metadata metadata;
  std::vector<IndexedFile> files;
  std::vector<Sharding> shardings;
  std::map<std::string, IndexedTensor, std::less<>> tensors;
};

// All of the index's text must be UTF-8.
std::string format_index(const Index& index);
// Gives kUnimplemented for another version of the format.
absl::StatusOr<Index> parse_index(std::string_view source);

// The index of a sharded Hugging Face model, which has a file's name for each tensor's.
using WeightMap = std::map<std::string, std::string>;
absl::StatusOr<WeightMap> parse_weight_map(std::string_view source);

// 16 digits.
std::string to_hex(uint64_t number);

}  // namespace funcol::detail::checkpoint
