#include "checkpoint/safetensors.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "base/lists.h"
#include "checkpoint/checksum.h"
#include "checkpoint/format_limits.h"
#include "checkpoint/json.h"

namespace funcol::detail::checkpoint {
namespace {

constexpr std::pair<std::string_view, DType> kDTypeNames[] = {
    {"BOOL", DType::kBool},          {"U8", DType::kUInt8},      {"I8", DType::kInt8},
    {"U16", DType::kUInt16},         {"I16", DType::kInt16},     {"U32", DType::kUInt32},
    {"I32", DType::kInt32},          {"U64", DType::kUInt64},    {"I64", DType::kInt64},
    {"F16", DType::kFloat16},        {"BF16", DType::kBFloat16}, {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},        {"C64", DType::kComplex64}, {"F8_E4M3", DType::kFloat8E4M3},
    {"F8_E5M2", DType::kFloat8E5M2},
};

absl::StatusOr<HeaderEntry> parse_entry(const Json& description) {
  HeaderEntry entry;
  FUNCOL_ASSIGN_OR_RETURN(entry.dtype, string_at(description, "dtype"));
  FUNCOL_ASSIGN_OR_RETURN(entry.shape, counts_at(description, "shape"));
  FUNCOL_ASSIGN_OR_RETURN(const auto offsets, counts_at(description, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    return invalid("its data_offsets are not a beginning and an end");
  }
  entry.begin = offsets[0];
  entry.end = offsets[1];
  const std::optional<DType> dtype = dtype_named(entry.dtype);
  // A dtype that funcol lacks does not keep the file's other tensors from loading.
  if (!dtype) return entry;
  int64_t bytes = element_size(*dtype);
  for (const int64_t length : entry.shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) return invalid("its size overflows 64 bits");
  }
  if (bytes == entry.end - entry.begin) return entry;
  return invalid("its shape needs ", bytes, " bytes, and its data_offsets are ",
                 bracketed(offsets));
}

// Checks that the entries fill the data, and numbers their blocks.
absl::Status lay_out(Header& header, int64_t data_bytes) {
  std::vector<std::pair<const std::string, HeaderEntry>*> in_order;
  in_order.reserve(header.entries.size());
  for (auto& named : header.entries) in_order.push_back(&named);
  std::ranges::sort(in_order, {}, [](const auto* named) {
    return std::pair(named->second.begin, named->second.end);
  });
  int64_t end = 0;
  int64_t blocks = 0;
  for (auto* named : in_order) {
    auto& [name, entry] = *named;
    if (entry.begin != end) {
      return invalid("the data of ", quote_name(name), " begins at ", entry.begin,
                     ", and what comes before it ends at ", end);
    }
    entry.first_block = blocks;
    blocks += divide_up(entry.end - entry.begin, kBlockBytes);
    end = entry.end;
  }
  if (end == data_bytes) return absl::OkStatus();
  return invalid("its header lists ", end, " bytes of data, and it has ", data_bytes);
}

}  // namespace

std::optional<DType> dtype_named(std::string_view name) {
  for (const auto& [known, dtype] : kDTypeNames) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

std::string_view safetensors_name(DType dtype) {
  for (const auto& [name, known] : kDTypeNames) {
    if (known == dtype) return name;
  }
  return {};
}

absl::StatusOr<std::string> read_header(const File& file, int64_t file_bytes) {
  char first[kLengthBytes];
  FUNCOL_RETURN_IF_ERROR(file.read(0, kLengthBytes, first));
  if (std::string_view(first, kLengthBytes) == "version ") {
    return damaged(file.path(), "it is a Git LFS pointer; run `git lfs pull`");
  }
  const auto length = std::bit_cast<uint64_t>(first);
  if (std::cmp_greater(length, std::min(kMostJsonBytes, file_bytes - kLengthBytes))) {
    return damaged(file.path(), "it has ", file_bytes,
                   " bytes, and claims a safetensors header of ", length, "; the limit is ",
                   kMostJsonBytes);
  }
  std::string source(length, '\0');
  FUNCOL_RETURN_IF_ERROR(file.read(kLengthBytes, std::ssize(source), source.data()));
  return source;
}

absl::StatusOr<Header> parse_header(std::string_view source, int64_t data_bytes) {
  FUNCOL_ASSIGN_OR_RETURN(const Json document, parse_object(source));
  Header header;
  for (const auto& [name, description] : document.get_ref<const Json::object_t&>()) {
    if (name != kMetadataKey) {
      absl::StatusOr<HeaderEntry> entry = parse_entry(description);
      if (!entry.ok()) return with_context(entry.status(), text("the tensor ", quote_name(name)));
      header.entries.emplace_hint(header.entries.end(), name, *std::move(entry));
    } else if (!description.is_null()) {
      FUNCOL_ASSIGN_OR_RETURN(header.metadata, strings_at(document, kMetadataKey));
    }
  }
  FUNCOL_RETURN_IF_ERROR(lay_out(header, data_bytes));
  return header;
}

std::string format_header(const Header& header) {
  Json document = {{kMetadataKey, header.metadata}};
  for (const auto& [name, entry] : header.entries) {
    Json& description = document[name];
    description["dtype"] = entry.dtype;
    description["shape"] = entry.shape;
    description["data_offsets"] = Json::array({entry.begin, entry.end});
  }
  std::string source = document.dump();
  constexpr size_t kAlignment = 64;
  source.resize(round_up(kLengthBytes + source.size(), kAlignment) - kLengthBytes, ' ');
  return source;
}

}  // namespace funcol::detail::checkpoint
