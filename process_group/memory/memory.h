#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "funcol/process_group/allocator.h"
#include "funcol/process_group/detail/ref.h"
#include "funcol/process_group/device.h"

namespace funcol::detail {

// Storage with a count of its holders in this process.
class Memory {
 public:
  enum class Kind : uint8_t {
    kPrivate,   // Ours, and out of other ranks' reach.
    kShared,    // A SharedBlock.
    kBorrowed,  // The caller's: never written, never aliased by a result.
  };

  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  std::byte* data() const { return data_; }
  Kind kind() const { return kind_; }

  // Whether the caller's share is the only one, in any process. It acquires the reads of holders
  // that have let go, so the caller may then write.
  virtual bool exclusive() const { return shares_.load(std::memory_order_acquire) == 1; }

  // These keep a caller's writes from reaching other processes, and matter only for shared memory.
  // The exclusive holder writes through a pointer between the first two.
  virtual void begin_writing() {}
  virtual void end_writing() {}
  // The exclusive holder gives out a pointer that may be written through at any time from now on.
  virtual void expose() {}
  // The same for any holder. False, with no change, if another process may be reading the memory.
  virtual bool try_expose() { return true; }

  // Where a private copy of this storage should come from.
  virtual std::shared_ptr<Allocator> allocator() const { return nullptr; }

  // These matter only on a GPU; see Tensor::use_on.
  virtual bool on_device() const { return false; }
  virtual void use_on(Stream /*stream*/) {}
  virtual Stream current_stream() const { return {}; }
  // Orders the current stream after all that reads the memory.
  virtual absl::Status prepare_to_write() { return absl::OkStatus(); }

  friend void retain(Memory* memory) { memory->shares_.fetch_add(1, std::memory_order_relaxed); }
  friend void release(Memory* memory) {
    if (last_share(memory->shares_)) memory->destroy();
  }

  // Gives up a share. Acquire and release order every holder's accesses before the destruction; a
  // sole holder skips the atomic write, since nobody could add a share.
  static bool last_share(std::atomic<uint32_t>& shares) {
    return shares.load(std::memory_order_acquire) == 1 ||
           shares.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

 protected:
  Memory(Kind kind, std::byte* data) : kind_(kind), data_(data) {}
  virtual ~Memory() = default;
  virtual void destroy() { delete this; }

 private:
  std::atomic<uint32_t> shares_{1};
  Kind kind_;
  std::byte* data_;
};

// Host memory up to this size is private: it is cheaper to copy than to lend to another rank.
inline constexpr int64_t kLargestPrivateBytes = 2048;

// A core takes several times as long to write what another core's own cache holds. So memory that
// one rank writes and another reads is best taken from what has lain unused for a while.
enum class Reuse : uint8_t { kLatest, kCooled };

// From `allocator` if there is one, and otherwise funcol's own, aligned to 64 bytes.
absl::StatusOr<Ref<Memory>> allocate_memory(int64_t bytes, Device device = {}, Stream stream = {},
                                            const std::shared_ptr<Allocator>& allocator = nullptr);

// The same for at most kLargestPrivateBytes of funcol's own host memory. It fails as `new` does.
Ref<Memory> allocate_private(int64_t bytes);

// Turns whatever goes wrong in the user's allocator into an error.
absl::StatusOr<void*> allocate_from(Allocator& allocator, int64_t bytes, Device device,
                                    Stream stream);

Ref<Memory> borrow_memory(const void* data, std::function<void()> deleter);

}  // namespace funcol::detail
