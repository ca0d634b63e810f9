// For benchmarks that are programs of their own, and end at the first error.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <iostream>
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

// The exit status of a program whose work is `run`.
template <class Run>
int exit_status_after(Run run) {
  try {
    run();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace funcol::tools
