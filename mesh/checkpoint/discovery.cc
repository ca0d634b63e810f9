#include "checkpoint/discovery.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "checkpoint/checksum.h"
#include "checkpoint/file.h"
#include "checkpoint/format_limits.h"

namespace funcol::detail::checkpoint {
namespace {

// In the order in which they count. The last two are in the order of the transformers library.
constexpr std::string_view kEntryPoints[] = {kIndexName, "model.safetensors",
                                             "model.safetensors.index.json"};

absl::Status list_own(const std::string& path, Listing& listing, GenerationLock& lock) {
  const std::string folder = parent_of(path);
  FUNCOL_ASSIGN_OR_RETURN(std::string latest, read_whole_file(path, kMostJsonBytes));
  absl::StatusOr<Index> index;
  // A save may replace the generation before it is locked. If it is still current, none has.
  do {
    listing.index = std::move(latest);
    index = parse_index(listing.index);
    FUNCOL_RETURN_IF_ERROR(blame_file(path, index.status()));
    FUNCOL_ASSIGN_OR_RETURN(lock, lock_generation(folder, index->generation));
    FUNCOL_ASSIGN_OR_RETURN(latest, read_whole_file(path, kMostJsonBytes));
  } while (latest != listing.index);
  for (const IndexedFile& file : index->files) {
    FUNCOL_RETURN_IF_ERROR(check_file(join_path(folder, file.name), file.bytes).status());
  }
  return absl::OkStatus();
}

absl::Status list_foreign(const std::string& folder, const std::string& name, Listing& listing) {
  FUNCOL_ASSIGN_OR_RETURN(const File file, File::open(join_path(folder, name)));
  FUNCOL_ASSIGN_OR_RETURN(const FileStamp stamp, file.stamp());
  FUNCOL_ASSIGN_OR_RETURN(std::string header, read_header(file, stamp.bytes));
  listing.files.push_back({name, stamp.bytes, std::move(header)});
  return absl::OkStatus();
}

absl::Status list_file(const std::string& path, Listing& listing, GenerationLock& lock) {
  if (name_of(path) == kIndexName) return list_own(path, listing, lock);
  if (!path.ends_with(".json")) return list_foreign(parent_of(path), name_of(path), listing);
  FUNCOL_ASSIGN_OR_RETURN(const std::string source, read_whole_file(path, kMostJsonBytes));
  absl::StatusOr<WeightMap> weight_map = parse_weight_map(source);
  FUNCOL_RETURN_IF_ERROR(blame_file(path, weight_map.status()));
  listing.weight_map = *std::move(weight_map);
  std::set<std::string> names;
  for (const auto& [tensor, file] : listing.weight_map) names.insert(file);
  for (const std::string& name : names) {
    FUNCOL_RETURN_IF_ERROR(list_foreign(parent_of(path), name, listing));
  }
  return absl::OkStatus();
}

// The file of `folder` to begin with. If other files show that it should be there and it is not,
// that is still the result, so that the error names it.
absl::StatusOr<std::string_view> entry_point(const std::string& folder) {
  FUNCOL_ASSIGN_OR_RETURN(const bool has_index, path_exists(join_path(folder, kIndexName)));
  if (has_index) return kIndexName;
  FUNCOL_ASSIGN_OR_RETURN(const bool had_index, has_committed_generation(folder));
  if (had_index) return kIndexName;
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<std::string> names, list_folder(folder));
  for (const std::string_view entry : kEntryPoints) {
    if (std::ranges::count(names, entry) > 0) return entry;
  }
  for (const std::string& name : names) {
    if (fnmatch("model-*-of-*.safetensors", name.c_str(), 0) == 0) return kEntryPoints[2];
  }
  // A caller that is told of no checkpoint may start from nothing.
  for (const std::string& name : names) {
    if (fnmatch("*model*.@(safetensors|bin)?(.index.json)", name.c_str(), FNM_EXTMATCH) != 0)
      continue;
    const std::string path = quote_name(join_path(folder, name));
    if (name.find(".bin") == name.npos) return invalid("to open ", path, ", pass that path");
    return absl::UnimplementedError(text(path, " is not safetensors; convert it"));
  }
  return absl::NotFoundError(text("there is no checkpoint in ", quote_name(folder), ": it has no ",
                                  kEntryPoints[0], ", ", kEntryPoints[1], " or ", kEntryPoints[2]));
}

// A link that leads nowhere may stand for a disk that is not mounted.
absl::Status explain_absence(const std::string& path) {
  std::string above = parent_of(path);
  while (!path_exists(above).value_or(true)) above = parent_of(above);
  std::error_code ignored;
  if (!std::filesystem::exists(above, ignored)) return damaged(above, "it leads nowhere");
  return absl::NotFoundError(text("there is no checkpoint at ", quote_name(path)));
}

absl::Status add_foreign(const Listing& listing, const Listing::ForeignFile& file, Index& index) {
  const int64_t data_bytes = file.bytes - kLengthBytes - std::ssize(file.header);
  FUNCOL_ASSIGN_OR_RETURN(Header header, parse_header(file.header, data_bytes));
  index.metadata.merge(header.metadata);
  for (const auto& [name, entry] : header.entries) {
    const auto listed = listing.weight_map.find(name);
    const bool is_listed = listed != listing.weight_map.end() && listed->second == file.name;
    if (!is_listed && !listing.weight_map.empty()) continue;
    index.tensors[name] = {entry.dtype, std::ssize(index.shardings)};
    index.shardings.push_back({Grid::whole(entry.shape), {std::ssize(index.files)}});
  }
  index.files.push_back({file.name, file.bytes, checksum_of(file.header)});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Listing> discover(const std::string& path, GenerationLock& lock) {
  FUNCOL_ASSIGN_OR_RETURN(const bool exists, path_exists(path));
  if (!exists) return explain_absence(path);
  Listing listing;
  std::error_code ignored;
  std::string file = path;
  if (std::filesystem::is_directory(path, ignored)) {
    FUNCOL_ASSIGN_OR_RETURN(const std::string_view entry, entry_point(path));
    file = join_path(path, entry);
  } else {
    listing.file_name = name_of(path);
  }
  FUNCOL_RETURN_IF_ERROR(list_file(file, listing, lock));
  return listing;
}

absl::StatusOr<Index> index_of(const Listing& listing, const std::string& folder) {
  if (!listing.index.empty()) return parse_index(listing.index);
  Index index;
  for (const Listing::ForeignFile& file : listing.files) {
    FUNCOL_RETURN_IF_ERROR(
        blame_file(join_path(folder, file.name), add_foreign(listing, file, index)));
  }
  for (const auto& [name, file] : listing.weight_map) {
    if (index.tensors.contains(name)) continue;
    return damaged(join_path(folder, file), "it lacks ", quote_name(name),
                   ", which the index lists in it");
  }
  return index;
}

}  // namespace funcol::detail::checkpoint
