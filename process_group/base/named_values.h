#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <string>
#include <string_view>

#include "base/status.h"

namespace funcol::detail {

// The member of `values` whose to_string is `name`. `what` is such as "dtype", for the error.
template <class Enum>
absl::StatusOr<Enum> value_named(std::string_view name, absl::Span<const Enum> values,
                                 std::string_view what) {
  std::string choices;
  for (const Enum value : values) {
    if (to_string(value) == name) return value;
    choices.append(choices.empty() ? "" : ", ").append(to_string(value));
  }
  return invalid("unknown ", what, " \"", name, "\"; the choices are ", choices);
}

}  // namespace funcol::detail
