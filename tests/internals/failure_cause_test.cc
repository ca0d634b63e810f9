#include "diagnostics/failure_cause.h"

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "net/bytes.h"
#include "support/catch.h"

namespace funcol::detail {
namespace {

// Under ThreadSanitizer this also checks Abseil's entries in support/tsan-suppressions.txt.
TEST_CASE("threads read an error's cause from their own copies, and the last holder frees it") {
  // Abseil keeps the shortest of these payloads inline, and allocates the others.
  const int count = GENERATE(0, 2, 500);
  FailureCause died{.kind = FailureCause::Kind::kDied, .group = 7};
  for (int index = 0; index < count; ++index) died.ranks.push_back(2 * index);
  auto error = std::make_shared<absl::Status>(with_cause(absl::AbortedError("ranks died"), died));

  FailureCause seen;
  // Relaxed, so that only the error's reference count orders the read before the free.
  std::atomic<bool> copy_dropped = false;
  std::thread reader([&, copy = *error]() mutable {
    seen = cause_of(std::exchange(copy, absl::OkStatus()));
    copy_dropped.store(true, std::memory_order_relaxed);
  });
  while (!copy_dropped.load(std::memory_order_relaxed)) std::this_thread::yield();
  error.reset();
  reader.join();

  CHECK(seen.kind == died.kind);
  CHECK(seen.ranks == died.ranks);
  CHECK(seen.group == died.group);
}

TEST_CASE("a long error keeps both its ends, and reads the same on this host and on others") {
  const absl::Status error =
      with_cause(absl::AbortedError("head" + std::string(20000, '.') + "tail"),
                 {.kind = FailureCause::Kind::kAborted, .ranks = {3}});
  PackedStatus<kMostAnnouncedBytes> shared{};
  shared.assign(error);
  CHECK(shared.message.view().starts_with("head"));
  CHECK(shared.message.view().ends_with("tail"));
  CHECK(cause_of(shared.unpack()).ranks == std::vector{3});

  net::Writer writer;
  writer.put(error);
  CHECK(net::Reader(writer.bytes()).get_status() == shared.unpack());
}

}  // namespace
}  // namespace funcol::detail
