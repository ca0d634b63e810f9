#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <mutex>

#include "runtime/backend.h"

namespace funcol::detail {

// The failure that may have stopped this rank's program, posted for ranks that wait for this one in
// other groups. It lasts until a call that was made afterwards succeeds. Any thread may call it.
class Plight {
 public:
  // What the program knew when it made a call.
  struct Stamp {
    // Changes with each failure, and each time that the program hears of one.
    uint32_t epoch = 0;
    // How many ranks had left the world when it last heard.
    int32_t known_gone = 0;
  };

  explicit Plight(Backend& backend) : backend_(backend) {}

  // One of this rank's groups has failed.
  void suffer(const absl::Status& cause);
  // The program is being given `error`.
  void hear(const absl::Status& error);
  // The program has dealt with all failures so far.
  void recover();

  Stamp stamp() const { return stamp_.load(std::memory_order_relaxed); }
  void note_success(Stamp called) {
    if (posted_.load(std::memory_order_relaxed)) [[unlikely]] {
      end_if_unchanged(called);
    }
  }

  // How many of this rank's groups have failed, and the first cause of the latest trouble.
  uint64_t failures() const { return failures_.load(std::memory_order_relaxed); }
  absl::Status cause() const;

 private:
  // These need the mutex.
  void post(const absl::Status& cause);
  void retract();

  void end_if_unchanged(Stamp called);

  Backend& backend_;
  mutable std::mutex mutex_;
  absl::Status cause_;
  // All three are written under the mutex, and relaxed: a stale value only changes who hears first.
  std::atomic<bool> posted_{false};
  std::atomic<Stamp> stamp_{Stamp{0, 0}};
  std::atomic<uint64_t> failures_{0};
};

// How many ranks have died or left the world.
int count_gone(Backend& backend);

}  // namespace funcol::detail
