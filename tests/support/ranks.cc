#include "support/ranks.h"

#include <absl/strings/str_join.h>

#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "base/status.h"
#include "support/catch.h"
#include "support/platform.h"
#include "support/simulation.h"

namespace funcol::test {

void on_ranks(int size, RankBody body, ThreadRanksOptions options) {
  // All are kept, since one rank's failure often only follows from another's.
  std::vector<std::string> failures(size);
  const auto recording_body = [&](const ProcessGroup& world) {
    set_test_device(world.device());
    try {
      body(world);
    } catch (const std::exception& failure) {
      failures[world.rank()] = detail::text("rank ", world.rank(), ": ", failure.what(), "\n");
    }
    return absl::OkStatus();
  };
  REQUIRE(has_room_for(size));
  options.backend = test_backend();
  const absl::Status status = run_ranks_as_threads(size, recording_body, options);
  if (on_gpus()) CHECK_NOTHROW(reset_simulator(size));
  REQUIRE_OK(status);
  if (const std::string report = absl::StrJoin(failures, ""); !report.empty()) FAIL(report);
}

void on_failing_ranks(int size, RankBody body) {
  if (on_gpus()) tolerate_stranded_calls();
  on_ranks(size, body);
}

void with_peer_held(HeldBody body) {
  std::atomic<bool> released = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 1) wait_until([&] { return released.load(); });
    body(world, [&] { released = true; });
  });
}

}  // namespace funcol::test
