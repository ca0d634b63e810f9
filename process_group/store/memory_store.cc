#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>

#include "base/deadline.h"
#include "base/status.h"
#include "funcol/process_group/store.h"
#include "store/protocol.h"

namespace funcol {
namespace detail::store {
namespace {

// Keeps the TCP store's size limits, so that what works on threads works on processes.
class MemoryStore final : public Store {
 public:
  absl::Status set(std::string_view key, std::string_view value) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key, value));
    const std::lock_guard lock(mutex_);
    values_[std::string(key)] = value;
    changed_.notify_all();
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key));
    const Deadline deadline(timeout);
    std::unique_lock lock(mutex_);
    while (true) {
      if (const auto found = values_.find(key); found != values_.end()) return found->second;
      if (deadline.passed()) return key_timed_out(key, timeout);
      changed_.wait_for(lock, std::chrono::milliseconds(deadline.poll_milliseconds()));
    }
  }

  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key));
    const std::lock_guard lock(mutex_);
    std::string& counter = values_.try_emplace(std::string(key), "0").first->second;
    const absl::StatusOr<int64_t> total = add_to_counter(counter, amount);
    if (!total.ok()) return with_context(total.status(), text("cannot add to ", quote(key)));
    counter = std::to_string(*total);
    changed_.notify_all();
    return total;
  }

  absl::StatusOr<bool> erase(std::string_view key) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key));
    const std::lock_guard lock(mutex_);
    return values_.erase(std::string(key)) > 0;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace
}  // namespace detail::store

std::shared_ptr<Store> make_memory_store() {
  return std::make_shared<detail::store::MemoryStore>();
}

}  // namespace funcol
