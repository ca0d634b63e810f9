// Lists as error messages show them.
#pragma once

#include <absl/strings/str_join.h>
#include <absl/types/span.h>

#include <string>

#include "base/status.h"

namespace funcol::detail {

// "[4, 8]".
template <class Range>
std::string bracketed(const Range& values) {
  return text("[", absl::StrJoin(values, ", "), "]");
}

// "rank 2" or "ranks 0, 1, 3"; a long list ends with how many more there are.
std::string name_ranks(absl::Span<const int> ranks);

}  // namespace funcol::detail
