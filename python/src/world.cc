#include "world.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "funcol/process_group/init.h"
#include "waiting.h"

namespace funcol::python {
namespace {

class TorchStore final : public Store {
 public:
  explicit TorchStore(c10::intrusive_ptr<c10d::Store> store) : store_(std::move(store)) {}

  absl::Status set(std::string_view key, std::string_view value) override {
    return ask([&] {
             store_->set(std::string(key), std::vector<uint8_t>(value.begin(), value.end()));
             return true;
           })
        .status();
  }

  // Polls, since a store's own wait logs each timeout, and holds up the store's other users.
  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    constexpr absl::Duration kLongestPause = absl::Milliseconds(20);
    const std::string name(key);
    const detail::Deadline deadline(timeout);
    for (absl::Duration pause = absl::Microseconds(200);;
         pause = std::min(pause * 1.25, kLongestPause)) {
      const absl::StatusOr<bool> exists = ask([&] { return store_->check({name}); });
      if (!exists.ok()) return exists.status();
      if (*exists) return ask([&] { return store_->get_to_str(name); });
      if (deadline.passed()) return absl::DeadlineExceededError("the store has no key " + name);
      absl::SleepFor(pause);
    }
  }

  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    return ask([&] { return store_->add(std::string(key), amount); });
  }

  absl::StatusOr<bool> erase(std::string_view key) override {
    return ask([&] { return store_->deleteKey(std::string(key)); });
  }

  // Makes every later request fail.
  void close() { closed_.store(true, std::memory_order_relaxed); }

 private:
  template <class Request>
  absl::StatusOr<std::invoke_result_t<Request>> ask(const Request& request) {
    if (closed_.load(std::memory_order_relaxed)) return absl::CancelledError("it was interrupted");
    try {
      return request();
    } catch (const c10::Error& error) {
      return absl::UnavailableError(c10::str("PyTorch's store failed: ", error.msg()));
    } catch (const std::exception& error) {
      return absl::UnavailableError(c10::str("PyTorch's store failed: ", error.what()));
    }
  }

  c10::intrusive_ptr<c10d::Store> store_;
  // Relaxed: it orders nothing.
  std::atomic<bool> closed_{false};
};

struct StartUp {
  std::mutex mutex;
  std::condition_variable ended;
  std::optional<absl::StatusOr<ProcessGroup>> world;
};

}  // namespace

// Nothing interrupts `init`, so it runs on a thread that the caller can leave behind.
ProcessGroup start_world(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                         absl::Duration timeout) {
  const auto adapter = std::make_shared<TorchStore>(std::move(store));
  const auto start_up = std::make_shared<StartUp>();
  std::thread([=] {
    absl::StatusOr<ProcessGroup> world =
        init({.rank = rank, .size = size, .store = adapter, .timeout = timeout});
    const std::lock_guard lock(start_up->mutex);
    start_up->world = std::move(world);
    start_up->ended.notify_one();
  }).detach();
  try {
    wait_interruptibly(start_up->mutex, start_up->ended, absl::InfiniteDuration(),
                       [&] { return start_up->world.has_value(); });
  } catch (...) {
    adapter->close();
    throw;
  }
  const absl::StatusOr<ProcessGroup> world = *std::exchange(start_up->world, std::nullopt);
  if (!world.ok()) throw backend_error(world.status());
  return *world;
}

}  // namespace funcol::python
