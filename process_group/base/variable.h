#pragma once

#include <cstdlib>
#include <string>

namespace funcol::detail {

// From the environment. Empty counts as not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace funcol::detail
