#pragma once

#include <absl/status/status.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <string>
#include <vector>

#include "base/file_descriptor.h"
#include "base/status.h"

namespace funcol::detail {

// Returns kResourceExhausted, with `action` as context, unless this process could open `count` more
// descriptors now. Use it where running out would otherwise look like a hang or another error.
inline absl::Status check_free_descriptors(int count, const std::string& action) {
  std::vector<FileDescriptor> opened;
  opened.reserve(count);
  for (int index = 0; index < count; ++index) {
    opened.push_back(open_descriptor([] { return eventfd(0, EFD_CLOEXEC); }));
    if (!opened.back().valid()) {
      const int error = errno;
      return error == EMFILE || error == ENFILE ? system_error(action, error) : absl::OkStatus();
    }
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail
