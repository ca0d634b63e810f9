// For benchmarks that are programs of their own, and end at the first error.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <stdexcept>
#include <utility>

#include "bench/harness.h"

namespace funcol::tools {

inline void require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <class T>
T require(absl::StatusOr<T> outcome) {
  require(outcome.status());
  return *std::move(outcome);
}

// A candidate of two functions that report an error by throwing.
template <class Prepare, class Call>
bench::Candidate candidate(const Prepare& prepare, const Call& call) {
  const auto hook = [](const auto& function) {
    return [function] {
      function();
      return absl::OkStatus();
    };
  };
  return {.prepare = hook(prepare), .call = hook(call)};
}

}  // namespace funcol::tools
