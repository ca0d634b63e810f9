// Checks that any thread may make, which Catch2's are not. A failed one throws, with its file and
// line; Catch2 reports that on a test's own thread, and on_ranks does for a rank's.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string>
#include <utility>
#include <vector>

#include "funcol/funcol.h"

#define EXPECT(...) ::funcol::test::expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

namespace funcol::test {

inline constexpr absl::StatusCode kRefused = absl::StatusCode::kInvalidArgument;
inline constexpr absl::StatusCode kDisagreed = absl::StatusCode::kFailedPrecondition;

void expect(bool holds, const std::string& claim, SourceLocation where = SourceLocation::current());

// Polls `condition`, which is how ranks wait for each other without a collective.
void wait_until(absl::FunctionRef<bool()> condition,
                SourceLocation where = SourceLocation::current());

// The status of any outcome, waited for if it is still pending.
inline absl::Status status_of(const absl::Status& status) { return status; }
inline absl::Status status_of(const Work& work) { return work.wait(); }
template <class T>
absl::Status status_of(const absl::StatusOr<T>& outcome) {
  return outcome.status();
}
template <class T>
absl::Status status_of(const Future<T>& future) {
  return status_of(future.wait());
}

// The value of an outcome that must be good, waited for if it is still pending.
void ok(const absl::Status& status, SourceLocation where = SourceLocation::current());
void ok(const Work& work, SourceLocation where = SourceLocation::current());
template <class T>
T ok(absl::StatusOr<T> outcome, SourceLocation where = SourceLocation::current()) {
  ok(outcome.status(), where);
  return *std::move(outcome);
}
template <class T>
T ok(Future<T> future, SourceLocation where = SourceLocation::current()) {
  return ok(std::move(future).wait(), where);
}

// The error has `code`, and its message has each of `parts`.
void expect_error(const absl::Status& status, absl::StatusCode code,
                  const std::vector<std::string>& parts = {},
                  SourceLocation where = SourceLocation::current());
template <class Outcome>
void expect_error(const Outcome& outcome, absl::StatusCode code,
                  const std::vector<std::string>& parts = {},
                  SourceLocation where = SourceLocation::current()) {
  expect_error(status_of(outcome), code, parts, where);
}

// How an error message shows `where`.
std::string file_and_line(SourceLocation where);

}  // namespace funcol::test
