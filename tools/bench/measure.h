#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>

#include "bench/collective.h"

namespace funcol::tools::bench {

struct Repeats {
  int warmups = 1;
  int iterations = 20;
  int checks = 1;
  // Damages one element of the root's result before each check, to show that the check can fail.
  bool corrupt = false;
};

struct Measurement {
  // For one call, as a mean over the ranks.
  double seconds = 0;
  // Over all ranks and checks; empty if there were no checks.
  std::optional<int64_t> wrong = {};
};

struct Row {
  Trial trial;
  Measurement out_of_place;
  std::optional<Measurement> in_place = {};
};

// Every rank calls this, and gets the same row.
absl::StatusOr<Row> measure(const Trial& trial, const Repeats& repeats, const ProcessGroup& group);

}  // namespace funcol::tools::bench
