// Moves between layouts, each beside the bare collective of the same bytes.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/measure.h"
#include "bench/memory_use.h"
#include "common/platform.h"

namespace funcol::tools::bench {

inline constexpr double kMostTimeRatio = 1.25;
inline constexpr double kMostMemoryRatio = 1.10;

struct LayoutMemory {
  MemoryUse use = {};
  // What each rank's input and result take as tensors of their own.
  int64_t apart = 0;

  // The lower figure, so that neither sharing nor a result's slack can hide a temporary.
  int64_t input_and_result() const { return std::min(use.held, apart); }
};

// One way of moving the data.
struct LayoutTiming {
  // The median over calls of the slowest rank's time.
  double seconds = 0;
  // As in Measurement.
  std::optional<int64_t> wrong = {};
  // Not measured on a GPU.
  std::optional<LayoutMemory> memory = {};
};

struct LayoutRow {
  std::string name = {};
  std::string from = {};
  std::string to = {};
  std::string bare_call = {};
  // Of one rank's result.
  int64_t bytes = 0;
  LayoutTiming dtensor = {};
  LayoutTiming bare = {};
};

struct LayoutReport {
  int ranks = 1;
  Platform platform = {};
  Repeats repeats = {};
  std::vector<LayoutRow> rows = {};

  int64_t total_wrong() const;
};

// Refuses too few ranks, or too few bytes for them.
absl::Status check_layout_size(int64_t bytes, int ranks);

// Every rank calls this, and gets the same report. `threads` is as in measure_memory.
absl::StatusOr<LayoutReport> measure_layouts(const ProcessGroup& world, Site site, int64_t bytes,
                                             const Repeats& repeats, bool threads);

std::string layouts_table(const LayoutReport& report);
std::string layouts_json(const LayoutReport& report);

}  // namespace funcol::tools::bench
