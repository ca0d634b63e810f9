#pragma once

#include <string>

#include "base/checks.h"

namespace funcol::detail {

// The error, which fails the group, for a piece whose receiver expects another size.
absl::Status pair_disagrees(int sender, const std::string& sent, int receiver,
                            const std::string& expected);

}  // namespace funcol::detail
