#include "runtime/rank_error.h"

#include "diagnostics/failure_cause.h"
#include "internals/fake_control_plane.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

absl::Status death_in(uint64_t group, int rank) {
  return detail::with_cause(
      absl::UnavailableError("a rank died"),
      {.kind = detail::FailureCause::Kind::kDied, .ranks = {rank}, .group = group});
}

TEST_CASE("A failure that has stopped no call is published once the program is given it") {
  FakeControlPlane control;
  detail::RankError errors(control, 0);
  const absl::Status error = death_in(1, 1);
  errors.record(error, detail::Publish::kWhenAcknowledged);
  CHECK(errors.current().ok());
  CHECK(errors.last_cause() == error);
  errors.acknowledge(error);
  CHECK(errors.current() == error);
}

TEST_CASE("A rank remembers the latest groups that failed over a loss, and forgets the oldest") {
  constexpr uint64_t kGroups = 5000;
  FakeControlPlane control;
  detail::RankError errors(control, 0);
  // Keys are hashes, so the oldest need not be the lowest.
  for (uint64_t group = kGroups; group > 0; --group) {
    const absl::Status error = death_in(group, 1);
    errors.record(error);
    errors.acknowledge(error);
  }
  // Another survivor saw rank 2 die first, so only the group's key shows the same failure.
  CHECK(errors.knew_of(death_in(1, 2), errors.epoch()));
  CHECK(errors.knew_of(death_in(4000, 2), errors.epoch()));
  CHECK_FALSE(errors.knew_of(death_in(kGroups, 2), errors.epoch()));
  CHECK(errors.knew_of(death_in(kGroups, 1), errors.epoch()));
}

}  // namespace
}  // namespace funcol::test
