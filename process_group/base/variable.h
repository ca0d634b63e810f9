#pragma once

#include <cstdlib>
#include <string>

namespace funcol::detail {

// The value of an environment variable. An unset variable reads as empty.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace funcol::detail
