// The rules that a step must keep. Files can say anything, so nothing is used before it is checked.
#pragma once

#include <absl/status/status.h>

#include <vector>

#include "workload/program/program.h"
#include "workload/program/recipe.h"

namespace funcol::tools {

// For an input that is not a link.
absl::Status check_input(const Input& input);

// `roles` has every rank's members and inputs.
absl::Status check_part(const Step& step, const std::vector<Role>& roles, int rank);

}  // namespace funcol::tools
