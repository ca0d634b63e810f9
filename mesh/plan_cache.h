#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/status.h"

namespace funcol::detail {

// Keeps the plans that were used since the older half was last dropped. Any thread may use it.
template <class Plan>
class PlanCache {
 public:
  using Handle = std::shared_ptr<const Plan>;

  // The plan under `key` if `matches` accepts it, or else the StatusOr<Handle> that `make` gives.
  template <class Matches, class Make>
  absl::StatusOr<Handle> find(uint64_t key, Matches matches, Make make) {
    constexpr size_t kHalf = 512;
    const std::lock_guard lock(mutex_);
    const auto in = [&](const Plans& plans) {
      const auto found = plans.find(key);
      return found != plans.end() && matches(*found->second) ? found->second : nullptr;
    };
    if (Handle recent = in(newer_)) return recent;
    Handle plan = in(older_);
    if (plan == nullptr) {
      FUNCOL_ASSIGN_OR_RETURN(plan, make());
    }
    if (newer_.size() == kHalf) older_ = std::exchange(newer_, {});
    return newer_[key] = std::move(plan);
  }

 private:
  using Plans = std::unordered_map<uint64_t, Handle>;

  std::mutex mutex_;
  Plans newer_;
  Plans older_;
};

}  // namespace funcol::detail
