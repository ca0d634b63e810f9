// For benchmarks that are programs of their own, and end at the first error.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <stdexcept>
#include <utility>

namespace funcol::tools {

inline void require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <class T>
T require(absl::StatusOr<T> outcome) {
  require(outcome.status());
  return *std::move(outcome);
}

}  // namespace funcol::tools
