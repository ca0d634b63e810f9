// A safetensors file is its header's length in 8 bytes, the header as JSON, and the tensors' bytes.
#pragma once

#include <absl/status/statusor.h>

#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/file.h"
#include "funcol/process_group/dtype.h"

namespace funcol::detail::checkpoint {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

using Metadata = std::map<std::string, std::string>;

inline constexpr int64_t kLengthBytes = 8;
inline constexpr const char* kMetadataKey = "__metadata__";

// Each is empty for a dtype that the other side lacks.
std::optional<DType> dtype_named(std::string_view name);
std::string_view safetensors_name(DType dtype);

struct HeaderEntry {
  std::string dtype;
  std::vector<int64_t> shape;
  // The tensor's bytes, counted from the end of the header.
  int64_t begin = 0;
  int64_t end = 0;
  // How many blocks the tensors before it have, for finding its checksums.
  int64_t first_block = 0;
};

struct Header {
  std::map<std::string, HeaderEntry> entries;
  Metadata metadata;
};

// Reads the JSON of a file that has `file_bytes`.
absl::StatusOr<std::string> read_header(const File& file, int64_t file_bytes);
// The tensors must fill the `data_bytes` that follow the header, with no gap and no overlap.
// Errors are kInvalidArgument.
absl::StatusOr<Header> parse_header(std::string_view source, int64_t data_bytes);
// Padded with spaces, so that the data is aligned. All of the header's text must be UTF-8.
std::string format_header(const Header& header);

}  // namespace funcol::detail::checkpoint
