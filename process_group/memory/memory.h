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

// A tensor's storage, with a count of the references to it in this process.
class Memory {
 public:
  enum class Kind : uint8_t {
    kPrivate,   // Allocated for funcol, and out of other ranks' reach.
    kShared,    // A SharedBlock.
    kBorrowed,  // The caller's: never written, never aliased by a result.
  };

  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  std::byte* data() const { return data_; }
  Kind kind() const { return kind_; }

  // Whether the caller has the only reference, in any process. Acquires the reads made through
  // dropped references, so the caller may then write.
  virtual bool exclusive() const { return references_.load(std::memory_order_acquire) == 1; }

  // The next four functions keep a caller's writes from reaching other processes, and matter only
  // for shared memory. An exclusive holder brackets its writes with begin_writing and end_writing.
  virtual void begin_writing() {}
  virtual void end_writing() {}
  // The exclusive holder gives out a pointer that may be written through at any time from now on.
  virtual void expose() {}
  // As `expose`, for a holder that need not be exclusive. Returns false, and changes nothing, if
  // another process may be reading the memory.
  virtual bool try_expose() { return true; }

  // Where a private copy of this storage should come from.
  virtual std::shared_ptr<Allocator> allocator() const { return nullptr; }

  // The stream functions matter only on a GPU; see Tensor::use_on.
  virtual bool on_device() const { return false; }
  virtual void use_on(Stream /*stream*/) {}
  virtual Stream current_stream() const { return {}; }
  // Orders the current stream after all that reads the memory.
  virtual absl::Status prepare_to_write() { return absl::OkStatus(); }

  // For a holder of a reference. Ref::adopt takes over each new one.
  void add_references(uint32_t count) { references_.fetch_add(count, std::memory_order_relaxed); }
  friend void retain(Memory* memory) { memory->add_references(1); }
  friend void release(Memory* memory) {
    if (drop_reference(memory->references_)) memory->destroy();
  }

  // Drops a reference, and returns whether it was the last. Acquire and release order every
  // holder's accesses before the destruction. A sole holder skips the atomic write, since nobody
  // else could add a reference.
  static bool drop_reference(std::atomic<uint32_t>& references) {
    return references.load(std::memory_order_acquire) == 1 ||
           references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

 protected:
  Memory(Kind kind, std::byte* data) : kind_(kind), data_(data) {}
  virtual ~Memory() = default;
  virtual void destroy() { delete this; }

 private:
  std::atomic<uint32_t> references_{1};
  Kind kind_;
  std::byte* data_;
};

// Host memory up to this size is private: it is cheaper to copy than to lend to another rank.
inline constexpr int64_t kLargestPrivateBytes = 2048;

// Which cached block an allocation prefers. Writing a line that another core has cached is several
// times slower, so memory that one rank writes and another reads should be kCold: unused for long
// enough to have left the cores' own caches.
enum class Reuse : uint8_t { kHot, kCold };

// Allocates from `allocator` if it serves the device, and otherwise from funcol's own memory,
// aligned to 64 bytes.
absl::StatusOr<Ref<Memory>> allocate_memory(int64_t bytes, Device device = {}, Stream stream = {},
                                            const std::shared_ptr<Allocator>& allocator = nullptr);

// A larger host tensor may never be filled, so its pages are left to fault in on use.
inline constexpr int64_t kMostCommittedBytes = int64_t{1} << 30;
// For memory that this process has just allocated, and is about to fill. Takes its pages at once
// whatever its size, which is several times faster.
void commit_large(const Memory& memory);

// Allocates at most kLargestPrivateBytes of funcol's own host memory. Throws as `new` does.
Ref<Memory> allocate_private(int64_t bytes);

// Turns whatever goes wrong in the user's allocator into an error.
absl::StatusOr<void*> allocate_from(Allocator& allocator, int64_t bytes, Device device,
                                    Stream stream);

Ref<Memory> borrow_memory(const void* data, std::function<void()> deleter);

}  // namespace funcol::detail
