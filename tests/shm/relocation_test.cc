// Receivers that read a sender's private memory. This program stands between the backend and
// process_vm_readv, so that the call can be refused, fail, read another process or take long.
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "base/deadline.h"
#include "pretended_cores.h"
#include "shm/tuning.h"
#include "support/catch.h"
#include "support/every_collective.h"

namespace funcol::test {
namespace {

// Changed only while no rank runs. Empty for the kernel's own answer.
std::function<ssize_t(const iovec& local, const iovec& remote)> read_memory;

// Ranks are threads, so a plain copy is a read that the kernel allows.
ssize_t allow_read(const iovec& local, const iovec& remote) {
  std::memcpy(local.iov_base, remote.iov_base, local.iov_len);
  return static_cast<ssize_t>(local.iov_len);
}

bool is_probe(const iovec& local) { return local.iov_len == sizeof(uint64_t); }

struct PretendedReads {
  explicit PretendedReads(decltype(read_memory) read) { read_memory = std::move(read); }
  ~PretendedReads() { read_memory = nullptr; }
};

// Has every rank's piece of a scatter offered too, and ends in part of a chunk.
std::vector<Array> offered_inputs(int ranks) {
  return patterns(ranks, {ranks, ranks * (detail::shm::kOfferedBytes / 4 / ranks + 5)});
}

using Move = void (*)(const ProcessGroup& world, const std::vector<Array>& all);

// Each way to move borrowed memory that relocates it, with a check of the result.
constexpr Move kMoves[] = {
    [](const ProcessGroup& world, const std::vector<Array>& all) {
      expect_tensor(ok(broadcast(borrowed(all[world.rank()]), 1, world).wait()), all[1]);
    },
    [](const ProcessGroup& world, const std::vector<Array>& all) {
      expect_tensor(ok(scatter(borrowed(all[world.rank()]), 0, 0, world).wait()),
                    chunk(all[0], 0, world.rank(), world.size()));
    },
    // Only rank 0 relocates, so that its receiver is free to help.
    [](const ProcessGroup& world, const std::vector<Array>& all) {
      std::vector<int> next(world.size());
      for (int rank = 0; rank < world.size(); ++rank) next[rank] = (rank + 1) % world.size();
      const Tensor x = world.rank() == 0 ? borrowed(all[0]) : owned(all[world.rank()]);
      expect_tensor(ok(permute_tensor(x, next, world).wait()),
                    all[(world.rank() + world.size() - 1) % world.size()]);
    },
    [](const ProcessGroup& world, const std::vector<Array>& all) {
      if (world.rank() == 0) ok(send(borrowed(all[0]), 1, world).wait());
      if (world.rank() != 1) return;
      expect_tensor(ok(recv(all[0].shape, DType::kFloat32, 0, world).wait()), all[0]);
    }};

// A receiver gets a chunk only if it comes before the sender is done, so each move is repeated
// until `seen` has grown.
void relocate_until(int ranks, const std::atomic<int>& seen) {
  const std::vector<Array> all = offered_inputs(ranks);
  for (const Move move : kMoves) {
    const int before = seen;
    const detail::Deadline deadline(absl::Seconds(120));
    on_pretended_cores(Cores::kOneEach, ranks, [&](const ProcessGroup& world) {
      for (bool again = true; again;) {
        move(world, all);
        ok(barrier(world).wait());
        expect(!deadline.passed(), "a receiver that reads the sender's memory");
        again = seen == before;
        ok(barrier(world).wait());
      }
    });
  }
}

TEST_CASE("Receivers help to relocate a large input") {
  std::atomic<int> chunks = 0;
  const PretendedReads reads([&](const iovec& local, const iovec& remote) {
    chunks += is_probe(local) ? 0 : 1;
    return allow_read(local, remote);
  });
  relocate_until(GENERATE(2, 3), chunks);
}

TEST_CASE("The sender copies a chunk that a receiver claimed and could read only in part") {
  std::atomic<int> failures = 0;
  const PretendedReads reads([&](const iovec& local, const iovec& remote) -> ssize_t {
    if (is_probe(local)) return allow_read(local, remote);
    ++failures;
    std::memset(local.iov_base, 0xff, local.iov_len);
    return 4096;
  });
  relocate_until(GENERATE(2, 3), failures);
}

TEST_CASE("Nobody reads the input of a call on which the ranks disagree") {
  std::atomic<int> attempts = 0;
  const PretendedReads reads([&](const iovec& local, const iovec& remote) {
    ++attempts;
    return allow_read(local, remote);
  });
  on_pretended_cores(Cores::kOneEach, 2, [&](const ProcessGroup& world) {
    const Tensor x = borrowed(pattern({300000 + world.rank()}, 0));
    expect_error(broadcast(x, 0, world), absl::StatusCode::kFailedPrecondition,
                 {"float32[300000]", "float32[300001]"});
  });
  CHECK(attempts == 0);
}

TEST_CASE("An uneven scatter relocates pieces of any size, empty ones too") {
  const std::vector<int64_t> sizes =
      GENERATE(std::vector<int64_t>{0, 300001, 7}, std::vector<int64_t>{7, 0, 300001});
  const int root = GENERATE(0, 1, 2);
  const Array whole = pattern({300008}, 0);
  on_pretended_cores(Cores::kOneEach, 3, [&](const ProcessGroup& world) {
    const int rank = world.rank();
    const Tensor piece = ok(scatter(borrowed(whole), 0, root, world, {.sizes = sizes}).wait());
    const auto start = whole.values.begin() + std::reduce(sizes.begin(), sizes.begin() + rank);
    EXPECT(ok(piece.to_vector<float>()) == std::vector<float>(start, start + sizes[rank]));
  });
}

TEST_CASE("A receiver that may not read the sender, or finds another process, asks only once") {
  const bool forbidden = GENERATE(true, false);
  std::atomic<int> attempts = 0;
  const PretendedReads reads([&](const iovec& local, const iovec& /*remote*/) -> ssize_t {
    ++attempts;
    if (!forbidden) std::memset(local.iov_base, 0xff, local.iov_len);
    errno = EPERM;
    return forbidden ? -1 : static_cast<ssize_t>(local.iov_len);
  });
  const std::vector<Array> all = offered_inputs(2);
  on_pretended_cores(Cores::kOneEach, 2, [&](const ProcessGroup& world) {
    for (int call = 0; call < 3; ++call) {
      expect_tensor(ok(broadcast(borrowed(all[world.rank()]), 0, world).wait()), all[0]);
    }
  });
  CHECK(attempts == 1);
}

TEST_CASE("A receiver that reads an input after its sender has given up gets and harms nothing") {
  std::atomic<bool> reading = false;
  std::atomic<bool> overwritten = false;
  std::atomic<bool> received = false;
  const PretendedReads reads([&](const iovec& local, const iovec& remote) {
    if (!is_probe(local) && !reading.exchange(true)) {
      wait_until([&] { return overwritten.load(); });
    }
    return allow_read(local, remote);
  });
  on_pretended_cores(Cores::kOneEach, 2, [&](const ProcessGroup& world) {
    std::vector<float> values(detail::shm::kOfferedBytes / 2, 1);
    const Tensor x = ok(Tensor::from_blob(values.data(), {std::ssize(values)}, DType::kFloat32));
    const detail::Deadline deadline(absl::Seconds(60));
    absl::Status outcome;
    while (outcome.ok() && !deadline.passed()) {
      const Future<Tensor> result = broadcast(x, 0, world);
      while (world.rank() == 0 && !result.ready()) {
        if (reading) world.abort("a test");
      }
      outcome = result.wait().status();
      expect(!outcome.ok() || !reading, "no result from the interrupted call");
    }
    expect(absl::IsAborted(outcome), "the abort's error");
    if (world.rank() == 1) return received.store(true);
    std::ranges::fill(values, 2);
    const Tensor next = ok(x.clone());
    std::ranges::fill(values, 3);
    overwritten = true;
    wait_until([&] { return received.load(); });
    EXPECT(ok(next.to_vector<float>()) == std::vector<float>(values.size(), 2));
  });
}

}  // namespace
}  // namespace funcol::test

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
ssize_t process_vm_readv(pid_t process, const iovec* local, unsigned long locals,
                         const iovec* remote, unsigned long remotes, unsigned long flags) noexcept {
  if (funcol::test::read_memory) return funcol::test::read_memory(*local, *remote);
  return syscall(SYS_process_vm_readv, process, local, locals, remote, remotes, flags);
}
