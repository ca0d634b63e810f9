// Where flight records are kept.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace funcol::detail {

// A folder for `world` among the user's temporary files. A new folder evicts the oldest.
absl::StatusOr<std::string> default_record_folder(const std::string& world);

// Makes `folder` if need be, and gives the file's path. A reader sees the old file or the new one.
absl::StatusOr<std::string> replace_file(const std::string& folder, const std::string& name,
                                         std::string_view contents);

}  // namespace funcol::detail
