// Names for an enum whose values count up from zero.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <string>
#include <string_view>

#include "base/status.h"

namespace funcol::detail {

template <class Enum>
std::string_view name_of(Enum value, absl::Span<const std::string_view> names) {
  const auto index = static_cast<size_t>(value);
  return index < names.size() ? names[index] : "invalid";
}

template <class Enum>
absl::StatusOr<Enum> value_named(std::string_view name, absl::Span<const std::string_view> names,
                                 std::string_view kind) {
  std::string choices;
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] == name) return static_cast<Enum>(index);
    choices.append(index == 0 ? "" : ", ").append(names[index]);
  }
  return invalid("unknown ", kind, " \"", name, "\"; the choices are ", choices);
}

}  // namespace funcol::detail
