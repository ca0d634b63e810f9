// What tells one job from another that was given the same store.
#pragma once

#include <absl/strings/escaping.h>

#include <string>

#include "base/status.h"

namespace funcol::detail {

inline constexpr char kJobIdVariable[] = "FUNCOL_JOB_ID";

// From the values of the two variables, which are empty if unset. Errors show it.
inline std::string job_name(const std::string& id, const std::string& world_size) {
  if (!id.empty()) return text(kJobIdVariable, "=\"", absl::CHexEscape(id), '"');
  return text("WORLD_SIZE=\"", absl::CHexEscape(world_size), "\" and no ", kJobIdVariable);
}

}  // namespace funcol::detail
