#include <algorithm>
#include <filesystem>
#include <set>

#include "checkpoint/checksum.h"
#include "checkpoint/index.h"
#include "checkpoint/json.h"
#include "checkpoint/safetensors.h"
#include "targets.h"

namespace funcol::fuzz::checkpoint_files {
namespace {

namespace format = detail::checkpoint;

template <class T>
bool is_accepted(const absl::StatusOr<T>& outcome) {
  require(outcome.ok() || absl::IsInvalidArgument(outcome.status()) ||
              absl::IsUnimplemented(outcome.status()),
          "an error is a refusal");
  return outcome.ok();
}

void check_within_folder(const std::string& name) {
  const std::filesystem::path path(name);
  require(path.is_relative() && path.has_filename() &&
              std::ranges::count(path, std::filesystem::path("..")) == 0,
          "a file lies within its folder");
}

// The size of the data that would suit a header, so that a change to its offsets can be accepted.
int64_t last_data_offset(std::string_view source) {
  const format::Json document = format::parse_object(source).value_or(nullptr);
  int64_t last = 0;
  for (const format::Json& entry : document) {
    const auto offsets = format::counts_at(entry, "data_offsets");
    if (offsets.ok() && !offsets->empty()) last = std::max(last, offsets->back());
  }
  return last;
}

bool check_header(std::string_view source) {
  const int64_t data_bytes = last_data_offset(source);
  const absl::StatusOr<format::Header> header = format::parse_header(source, data_bytes);
  if (!is_accepted(header)) return false;
  std::multiset<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, entry] : header->entries) {
    ranges.emplace(entry.begin, entry.end);
    const std::optional<DType> dtype = format::dtype_named(entry.dtype);
    if (!dtype) continue;
    long double bytes = element_size(*dtype);
    for (const int64_t length : entry.shape) bytes *= length;
    require(bytes == entry.end - entry.begin, "a tensor has the bytes that its shape needs");
  }
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    require(begin == covered && end >= begin, "tensors neither overlap nor leave a gap");
    covered = end;
  }
  require(covered == data_bytes, "the tensors end where the data does");
  require(!format::parse_header(source, data_bytes ^ 1).ok(), "data of another size is refused");
  const std::string written = format::format_header(*header);
  const absl::StatusOr<format::Header> again = format::parse_header(written, data_bytes);
  require(again.ok() && format::format_header(*again) == written,
          "a header that is written out reads the same");
  return true;
}

// With the checksum that suits the rest, which no mutation would find.
std::string resealed(std::string_view source) {
  const std::string body(source.substr(0, source.rfind("\"checksum\"")));
  return body + R"("checksum": ")" + format::to_hex(format::checksum_of(body)) + "\"}\n";
}

void check_sharding(const format::Sharding& sharding, size_t file_count) {
  const std::vector<int64_t> shape = sharding.grid.shape();
  // A tensor whose size overflows is refused before its pieces are visited.
  int64_t elements = 1;
  for (const int64_t length : shape) {
    if (__builtin_mul_overflow(elements, length, &elements)) return;
  }
  const auto visit = [&](int64_t index, const detail::Box& piece) {
    require(index < std::ssize(sharding.files) && std::cmp_less(sharding.files[index], file_count),
            "each piece has a listed file");
    elements -= detail::volume(piece);
    return absl::OkStatus();
  };
  require(sharding.grid.for_each_piece(detail::whole_box(shape), visit).ok() && elements == 0,
          "the pieces cover their tensor once");
}

bool check_index(std::string_view source) {
  const std::string sealed = resealed(source);
  require(sealed == source || !is_accepted(format::parse_index(source)),
          "an index with a wrong checksum is refused");
  const absl::StatusOr<format::Index> index = format::parse_index(sealed);
  if (!is_accepted(index)) return false;
  check_within_folder(index->generation);
  for (const format::IndexedFile& file : index->files) check_within_folder(file.name);
  for (const format::Sharding& each : index->shardings) check_sharding(each, index->files.size());
  for (const auto& [name, tensor] : index->tensors) {
    require(tensor.sharding >= 0 && tensor.sharding < std::ssize(index->shardings),
            "each tensor has a listed sharding");
  }
  const absl::StatusOr<format::Index> again = format::parse_index(format::format_index(*index));
  require(again.ok() && *again == *index, "an index that is written out reads the same");
  return true;
}

bool check_weight_map(std::string_view source) {
  const absl::StatusOr<format::WeightMap> files = format::parse_weight_map(source);
  if (!is_accepted(files)) return false;
  for (const auto& [tensor, file] : *files) check_within_folder(file);
  return true;
}

}  // namespace

std::vector<std::string> seeds() {
  const format::Index index = {
      .generation = "funcol-0123456789abcdef",
      .metadata = {{"step", "7"}},
      .files = {{"funcol-0123456789abcdef/rank-00000.safetensors", 4096, 1},
                {"funcol-0123456789abcdef/rank-00001.safetensors", 512, ~uint64_t{0}}},
      .shardings = {{{{{0, 3, 5}, {0, 2, 4, 7}}}, {0, 1, 0, 1, 1, 0}},
                    {{{{0, 0}, {0, 9}}}, {1}},
                    {{}, {0}}},
      .tensors = {{"weight", {"BF16", 0}}, {"empty", {"U8", 1}}, {"scale", {"F64", 2}}}};
  return {R"({"__metadata__":{"format":"pt","note":"\u00e9\n"},
"a":{"dtype":"F32","shape":[2,3],"data_offsets":[3,27]},
"b":{"dtype":"F4","shape":[6],"data_offsets":[0,3]},
"c":{"dtype":"BOOL","shape":[0,4],"data_offsets":[27,27]},
"d":{"dtype":"I64","shape":[],"data_offsets":[27,35]}}  )",
          format::format_index(index),
          R"({"metadata": {"total_size": 9600},
"weight_map": {"a": "model-00001-of-00002.safetensors",
"b": "model-00002-of-00002.safetensors",
"c": "parts/..x/./model.safetensors"}})"};
}

bool check(std::string_view input) {
  const bool accepted[] = {check_header(input), check_index(input), check_weight_map(input)};
  return std::ranges::count(accepted, true) > 0;
}

}  // namespace funcol::fuzz::checkpoint_files
