// Tells apart two jobs that were given the same store.
#pragma once

#include <string>

#include "base/status.h"

namespace funcol::detail {

inline constexpr char kJobIdVariable[] = "FUNCOL_JOB_ID";

// `id` and `world_size` are the values of FUNCOL_JOB_ID and WORLD_SIZE, or empty if unset. The name
// appears in error messages.
inline std::string job_name(const std::string& id, const std::string& world_size) {
  if (!id.empty()) return text(kJobIdVariable, '=', quote(id));
  return text("WORLD_SIZE=", quote(world_size), " and no ", kJobIdVariable);
}

}  // namespace funcol::detail
