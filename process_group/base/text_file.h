#pragma once

#include <fstream>
#include <string>

#include "base/file_descriptor.h"

namespace funcol::detail {

// Opens a file for reading, on a descriptor that is not a standard stream's.
inline std::ifstream open_text_file(const std::string& path) {
  reserve_standard_streams();
  return std::ifstream(path);
}

}  // namespace funcol::detail
