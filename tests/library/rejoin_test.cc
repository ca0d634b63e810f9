// rejoin, with ranks as threads. tests/launch/restarts_test.cc kills real processes.
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "base/status.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

// A view of a store that notes its keys, and that fails once it has served `allowed` requests, as
// if its rank had died.
class WatchedStore final : public Store {
 public:
  explicit WatchedStore(std::shared_ptr<Store> store, int allowed = 1 << 30)
      : store_(std::move(store)), allowed_(allowed) {}

  absl::Status set(std::string_view key, std::string_view value) override {
    return admit(key) ? store_->set(key, value) : death();
  }
  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    return admit(key) ? store_->get(key, timeout) : death();
  }
  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    return admit(key) ? store_->add(key, amount) : death();
  }
  absl::StatusOr<bool> erase(std::string_view key) override {
    return admit(key) ? store_->erase(key) : death();
  }

  bool has_died() const { return allowed_ < 0; }
  int64_t count_keys() {
    const std::lock_guard lock(mutex_);
    return std::ranges::count_if(
        keys_, [&](const std::string& key) { return store_->get(key, absl::ZeroDuration()).ok(); });
  }

 private:
  static absl::Status death() { return absl::UnavailableError("killed"); }
  bool admit(std::string_view key) {
    const std::lock_guard lock(mutex_);
    keys_.emplace(key);
    // A claim that is cut short only costs its successor 2 s.
    if (contains(key, "/claims/")) return allowed_ >= 0;
    return allowed_.fetch_sub(1) > 0;
  }

  std::shared_ptr<Store> store_;
  std::atomic<int> allowed_;
  std::mutex mutex_;
  std::set<std::string> keys_;
};

// As on_failing_ranks, for ranks that join by themselves.
void on_rejoining_ranks(int size, const std::function<void(InitOptions options)>& body,
                        const std::shared_ptr<Store>& store = make_memory_store()) {
  if (on_gpus()) tolerate_stranded_calls();
  std::vector<std::string> failures(size);
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      set_test_device(on_gpus() ? Device::cuda(rank) : Device::cpu());
      try {
        body({.rank = rank,
              .size = size,
              .store = store,
              .timeout = absl::Seconds(60),
              .backend = test_backend()});
      } catch (const std::exception& failure) {
        failures[rank] = detail::text("rank ", rank, ": ", failure.what(), "\n");
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (on_gpus()) CHECK_NOTHROW(reset_simulator(size));
  const std::string report = absl::StrJoin(failures, "");
  INFO(report);
  REQUIRE(report.empty());
}

// No rank leaves, or aborts the world, while another is still in the last call.
void use_together(const ProcessGroup& world, std::atomic<int>& finished, int expected) {
  expect_usable(world);
  ++finished;
  wait_until([&] { return finished.load() >= expected; });
}

TEST_CASE("Rejoining releases the ranks that wait in any group of the old world", "[ranks4]") {
  std::atomic<int> ready = 0;
  on_rejoining_ranks(4, [&](const InitOptions& options) {
    const ProcessGroup old = ok(init(options));
    const DeviceMesh mesh = ok(DeviceMesh::create(old, {{"dp", 2}, {"tp", 2}}));
    use_together(old, ready, 4);
    const Tensor one = tensor_of<int>({1});
    absl::Status error;
    // Rank 0 has met an error of its own. It has not even joined rank 3's group.
    if (old.rank() == 1) error = status_of(all_reduce(one, ReduceOp::kSum, {mesh, "tp"}));
    if (old.rank() == 2) error = status_of(all_reduce(one, ReduceOp::kSum, old));
    if (old.rank() == 3) error = status_of(barrier(ok(old.named_subgroup("pair", {0, 3}))));
    if (old.rank() != 0) {
      expect_error(error, absl::StatusCode::kAborted, {"aborted the world: it called rejoin"});
    }
    expect_usable(ok(rejoin(options)));
    expect_error(barrier({mesh, "dp"}), absl::StatusCode::kAborted);
  });
}

TEST_CASE("Tensors of an old world are inputs in the next, whichever rank was lost", "[ranks3]") {
  const int lost = GENERATE(0, 2);
  const Array values = pattern({64, 1024}, 1);
  std::atomic<int> ready = 0;
  on_rejoining_ranks(3, [&](const InitOptions& options) {
    std::optional<ProcessGroup> old = ok(rejoin(options));
    const Tensor kept = ok(broadcast(owned(values), lost, *old));
    use_together(*old, ready, 3);
    if (options.rank == lost) {
      // Leaving a healthy world would wait for the other ranks' GPUs.
      old->abort("it is lost");
      old.reset();
    } else {
      EXPECT(!status_of(all_reduce(kept, ReduceOp::kSum, *old)).ok());
    }
    const ProcessGroup world = ok(rejoin(options));
    expect_tensor(ok(all_reduce(kept, ReduceOp::kSum, world)), sum({values, values, values}));
    old.reset();
    expect_tensor(ok(broadcast(kept, 1, world)), values);
  });
}

TEST_CASE("Random ranks give up at random moments, with calls in flight", "[ranks4]") {
  constexpr int kFailuresOfEach = 4;
  const unsigned seed = GENERATE(1, 2);
  std::atomic<int> finished = 0;
  on_rejoining_ranks(4, [&](const InitOptions& options) {
    std::mt19937 random(4 * seed + options.rank.value_or(0));
    int failures_left = kFailuresOfEach;
    const Array values = pattern({16, 1024}, 1);
    ProcessGroup latest = ok(rejoin(options));
    // Succeeds once no rank has a failure left. A rank that gives up rejoins before it waits.
    const auto train = [&](const ProcessGroup& world) -> absl::Status {
      FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh,
                              DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
      for (int unfinished = 1; unfinished > 0;) {
        Future<Tensor> pair =
            all_reduce(owned(values), ReduceOp::kSum, {mesh, unfinished % 2 == 0 ? "dp" : "tp"});
        Future<Tensor> all = all_reduce(tensor_of<int>({failures_left}), ReduceOp::kSum, world);
        if (failures_left > 0 && random() % 8 == 0) {
          --failures_left;
          absl::SleepFor(absl::Microseconds(random() % 2000));
          latest = ok(rejoin(options));
          pair.wait().IgnoreError();
          all.wait().IgnoreError();
          return absl::AbortedError("it gave up");
        }
        const absl::StatusOr<Tensor> total = all.wait();
        FUNCOL_ASSIGN_OR_RETURN(const Tensor doubled, pair.wait());
        FUNCOL_RETURN_IF_ERROR(total.status());
        expect_tensor(doubled, sum({values, values}));
        unfinished = values_of<int>(*total).front();
      }
      return absl::OkStatus();
    };
    for (ProcessGroup world = latest; !train(world).ok(); world = latest) {
      if (latest == world) latest = ok(rejoin(options));
    }
    use_together(latest, finished, 4);
  });
}

TEST_CASE("Rejoining leaves the worlds of another store alone", "[host]") {
  const std::shared_ptr<Store> other_store = make_memory_store();
  on_rejoining_ranks(2, [&](InitOptions options) {
    const ProcessGroup world = ok(init(options));
    options.store = other_store;
    expect_usable(ok(rejoin(options)));
    expect_usable(world);
  });
}

TEST_CASE("A rank that comes after the others' attempts have timed out joins the next", "[host]") {
  const int late = GENERATE(0, 2);
  std::atomic<int> timeouts = 0;
  on_rejoining_ranks(3, [&](const InitOptions& options) {
    if (options.rank == late) {
      wait_until([&] { return timeouts.load() == 4; });
    } else {
      InitOptions hasty = options;
      hasty.timeout = absl::Milliseconds(100);
      for (int attempt = 0; attempt < 2; ++attempt, ++timeouts) {
        expect_error(rejoin(hasty), absl::StatusCode::kDeadlineExceeded, {"did not arrive"});
      }
    }
    expect_usable(ok(rejoin(options)));
  });
}

TEST_CASE("Wherever in rejoin a rank dies, its replacement makes a full world", "[host]") {
  const int victim = GENERATE(0, 2);
  bool died = true;
  for (int allowed = 0; died; ++allowed) {
    CAPTURE(victim, allowed);
    on_rejoining_ranks(3, [&](const InitOptions& options) {
      if (options.rank == victim) {
        InitOptions mortal = options;
        const auto view = std::make_shared<WatchedStore>(options.store, allowed);
        mortal.store = view;
        rejoin(mortal).IgnoreError();
        died = view->has_died();
      }
      while (!barrier(ok(rejoin(options))).wait().ok()) {
      }
    });
  }
}

TEST_CASE("The store does not grow with each rejoin", "[host]") {
  const auto store = std::make_shared<WatchedStore>(make_memory_store());
  const auto keys_after = [&](int worlds) {
    for (; worlds > 0; --worlds) {
      on_rejoining_ranks(
          3, [](const InitOptions& options) { expect_usable(ok(rejoin(options))); }, store);
    }
    return store->count_keys();
  };
  const int64_t at_first = keys_after(2);
  CHECK(keys_after(10) == at_first);
}

}  // namespace
}  // namespace funcol::test
