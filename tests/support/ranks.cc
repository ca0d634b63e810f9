#include "support/ranks.h"

#include <absl/strings/str_join.h>

#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "base/status.h"
#include "support/catch.h"
#include "support/platform.h"

namespace funcol::test {

void on_ranks(int size, RankBody body, ThreadRanksOptions options) {
  // All are kept, since one rank's failure often only follows from another's.
  std::vector<std::string> failures(size);
  const auto recording_body = [&](const ProcessGroup& world) {
    try {
      body(world);
    } catch (const std::exception& failure) {
      failures[world.rank()] = detail::text("rank ", world.rank(), ": ", failure.what(), "\n");
    }
    return absl::OkStatus();
  };
  options.backend = kTestBackend;
  REQUIRE_OK(run_ranks_as_threads(size, recording_body, options));
  if (const std::string report = absl::StrJoin(failures, ""); !report.empty()) FAIL(report);
}

void with_peer_held(HeldBody body) {
  std::atomic<bool> released = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 1) wait_until([&] { return released.load(); });
    body(world, [&] { released = true; });
  });
}

}  // namespace funcol::test
