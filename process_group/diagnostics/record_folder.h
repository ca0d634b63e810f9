// Where flight records are kept.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace funcol::detail {

// The folder that FUNCOL_TRACE_DIR names. Empty if the variable is unset, and absent if it is
// "off".
std::optional<std::string> chosen_record_folder();
// The user's folder among the temporary files, which has a subfolder for each of the latest worlds.
std::string temporary_record_folder();

// Writing past the process's limit would raise a signal that ends the process.
bool exceeds_file_size_limit(size_t bytes);

// Makes `folder` if need be, or uses the temporary folder if `folder` is empty. Returns the file's
// path. A reader sees the rank's old file or the new one.
absl::StatusOr<std::string> save_record(std::string folder, const std::string& world, int rank,
                                        std::string_view contents);

}  // namespace funcol::detail
