#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>

#include "bench/forms.h"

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
  // The part of that until the call has returned and its result has been given to the stream.
  double host_seconds = 0;
  // Over all ranks and checks; empty if there were no checks.
  std::optional<int64_t> wrong = {};
};

struct Row {
  Trial trial;
  Measurement out_of_place = {};
  std::optional<Measurement> in_place = {};
  // On a GPU, where they apply. The last two come together.
  std::optional<Measurement> direct = {};
  std::optional<Measurement> packing = {};
  std::optional<Measurement> device_copy = {};
};

// Every rank calls this, and gets the same row. `nccl` is null on the host.
absl::StatusOr<Row> measure(const Setting& setting, const Repeats& repeats, DirectNccl* nccl);

}  // namespace funcol::tools::bench
