#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <memory>
#include <string_view>

#include "funcol/process_group/allocator.h"
#include "funcol/process_group/process_group.h"

namespace funcol {

struct ThreadRanksOptions {
  // For start-up and for every call.
  absl::Duration timeout = absl::Seconds(30);
  // As in InitOptions.
  std::shared_ptr<Allocator> allocator = {};
  std::string_view backend = {};
};

// For unit tests: runs `body` on `size` threads, each a rank of one new world, on the same backend
// that processes use. Returns when all have ended, with the error of the first rank to fail and
// that rank's number. An exception from `body` is rethrown here.
absl::Status run_ranks_as_threads(int size,
                                  absl::FunctionRef<absl::Status(ProcessGroup world)> body,
                                  const ThreadRanksOptions& options = {});

}  // namespace funcol
