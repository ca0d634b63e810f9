#include "checkpoint/index.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "base/hex.h"
#include "base/status.h"
#include "checkpoint/checksum.h"
#include "checkpoint/json.h"

namespace funcol::detail::checkpoint {
namespace {

constexpr std::string_view kFormatName = "funcol-checkpoint";

// The index's last member, which is the checksum of the text before it.
std::string index_ending(std::string_view body) {
  return text("\"checksum\": \"", to_hex(checksum_of(body)), "\"}\n");
}

absl::Status check_file_name(const std::string& name) {
  const std::string enclosed = "/" + name + "/";
  if (enclosed.find("//") == std::string::npos && enclosed.find("/../") == std::string::npos &&
      name.find('\0') == std::string::npos) {
    return absl::OkStatus();
  }
  return invalid(quote_name(name), " is not the name of a file within its folder");
}

absl::StatusOr<IndexedFile> parse_file(const Json& description) {
  IndexedFile file;
  FUNCOL_ASSIGN_OR_RETURN(file.name, string_at(description, "name"));
  FUNCOL_RETURN_IF_ERROR(check_file_name(file.name));
  FUNCOL_ASSIGN_OR_RETURN(file.bytes, count_at(description, "bytes"));
  FUNCOL_ASSIGN_OR_RETURN(const std::string digits, string_at(description, "header_checksum"));
  if (!parse_hex(digits, file.header_checksum) || to_hex(file.header_checksum) != digits) {
    return invalid(quote(digits), " is no checksum");
  }
  return file;
}

absl::StatusOr<Sharding> parse_sharding(const Json& description, int64_t file_count) {
  Sharding sharding;
  FUNCOL_ASSIGN_OR_RETURN(const Json* dims, member_of(description, "bounds", Json::value_t::array));
  for (const Json& cuts : *dims) {
    FUNCOL_ASSIGN_OR_RETURN(sharding.grid.bounds.emplace_back(), counts_in(cuts, "bounds"));
  }
  FUNCOL_RETURN_IF_ERROR(sharding.grid.check());
  FUNCOL_ASSIGN_OR_RETURN(sharding.files, counts_at(description, "files"));
  if (std::ssize(sharding.files) != sharding.grid.piece_count() ||
      std::ranges::max(sharding.files) >= file_count) {
    return invalid("a sharding does not give a file for each piece");
  }
  return sharding;
}

absl::Status parse_tables(const Json& document, Index& index) {
  FUNCOL_ASSIGN_OR_RETURN(const Json* files, member_of(document, "files", Json::value_t::array));
  for (const Json& file : *files) {
    FUNCOL_ASSIGN_OR_RETURN(index.files.emplace_back(), parse_file(file));
  }
  FUNCOL_ASSIGN_OR_RETURN(const Json* shardings,
                          member_of(document, "shardings", Json::value_t::array));
  for (const Json& sharding : *shardings) {
    FUNCOL_ASSIGN_OR_RETURN(index.shardings.emplace_back(),
                            parse_sharding(sharding, std::ssize(index.files)));
  }
  FUNCOL_ASSIGN_OR_RETURN(const Json* tensors,
                          member_of(document, "tensors", Json::value_t::object));
  for (const auto& [name, description] : tensors->get_ref<const Json::object_t&>()) {
    IndexedTensor& tensor = index.tensors[name];
    FUNCOL_ASSIGN_OR_RETURN(tensor.dtype, string_at(description, "dtype"));
    FUNCOL_ASSIGN_OR_RETURN(tensor.sharding, count_at(description, "sharding"));
    if (tensor.sharding >= std::ssize(index.shardings)) {
      return invalid("the sharding of ", quote_name(name), " is not listed");
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string format_index(const Index& index) {
  Json files = Json::array();
  for (const IndexedFile& file : index.files) {
    files.push_back({{"name", file.name},
                     {"bytes", file.bytes},
                     {"header_checksum", to_hex(file.header_checksum)}});
  }
  Json shardings = Json::array();
  for (const Sharding& sharding : index.shardings) {
    shardings.push_back({{"bounds", sharding.grid.bounds}, {"files", sharding.files}});
  }
  Json tensors = Json::object();
  for (const auto& [name, tensor] : index.tensors) {
    tensors[name] = {{"dtype", tensor.dtype}, {"sharding", tensor.sharding}};
  }
  std::string body = "{";
  const auto add = [&](const char* key, const Json& value) {
    absl::StrAppend(&body, "\"", key, "\": ", value.dump(), ",\n");
  };
  add("format", kFormatName);
  add("version", kFormatVersion);
  add("generation", index.generation);
  add("metadata", index.metadata);
  add("files", files);
  add("shardings", shardings);
  add("tensors", tensors);
  return body + index_ending(body);
}

absl::StatusOr<Index> parse_index(std::string_view source) {
  FUNCOL_ASSIGN_OR_RETURN(const Json document, parse_object(source));
  FUNCOL_ASSIGN_OR_RETURN(const std::string format, string_at(document, "format"));
  if (format != kFormatName) return invalid("its format is ", quote_name(format));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t version, count_at(document, "version"));
  if (version != kFormatVersion) {
    return absl::UnimplementedError(text("it has version ", version,
                                         " of the format, and this release reads version ",
                                         kFormatVersion));
  }
  Index index;
  FUNCOL_ASSIGN_OR_RETURN(index.generation, string_at(document, "generation"));
  FUNCOL_RETURN_IF_ERROR(check_file_name(index.generation));
  FUNCOL_ASSIGN_OR_RETURN(index.metadata, strings_at(document, "metadata"));
  FUNCOL_RETURN_IF_ERROR(parse_tables(document, index));
  // Last, so that a fuzzer reaches all of the above.
  const size_t body_bytes = source.size() - std::min(source.size(), index_ending("").size());
  if (source.substr(body_bytes) != index_ending(source.substr(0, body_bytes))) {
    return invalid(
        "it does not match its checksum; even its white space must stay as it was saved");
  }
  return index;
}

absl::StatusOr<WeightMap> parse_weight_map(std::string_view source) {
  FUNCOL_ASSIGN_OR_RETURN(const Json document, parse_object(source));
  FUNCOL_ASSIGN_OR_RETURN(WeightMap files, strings_at(document, "weight_map"));
  for (const auto& [tensor, file] : files) FUNCOL_RETURN_IF_ERROR(check_file_name(file));
  return files;
}

std::string to_hex(uint64_t number) { return absl::StrCat(absl::Hex(number, absl::kZeroPad16)); }

}  // namespace funcol::detail::checkpoint
