// Not part of the API.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "funcol/process_group/detail/ref.h"
#include "funcol/process_group/detail/unique_function.h"

namespace funcol::detail {

class Launch;

// The outcome of one piece of work, shared by its one producer and its consumers. A new Completion
// counts the producer and one consumer. A failed Completion is a handle of its error, which is
// printed if the last handle goes before a caller has collected it.
class Completion {
 public:
  Completion() = default;
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  virtual ~Completion() = default;

  static void* operator new(size_t bytes);
  static void operator delete(void* block, size_t bytes);
  static void* operator new(size_t bytes, std::align_val_t alignment) {
    return ::operator new(bytes, alignment);
  }
  static void operator delete(void* block, std::align_val_t alignment) {
    ::operator delete(block, alignment);
  }

  // Acquires what the producer wrote before `finish`.
  bool ready() const { return listeners_.load() == this; }
  // Only once ready.
  const absl::Status& status() const { return status_; }

  // Runs `listener` on the thread that calls `finish`, or now if that has happened. `dependent`
  // is null, or work that cannot finish before the listener has run.
  void on_ready(UniqueFunction<void()> listener, const Completion* dependent = nullptr);
  // Only while the caller keeps this work from finishing.
  void for_each_dependent(absl::FunctionRef<void(const Completion&)> visit) const;
  // Publishes the outcome and gives up the producer's share.
  void finish(absl::Status status);
  // As `finish` with a success, while no other thread or listener knows of this object.
  void succeed_unshared() {
    listeners_.store(this, std::memory_order_relaxed);
    shares_.store(kConsumer, std::memory_order_relaxed);
  }
  // Takes the value of `source`, which succeeded and has this object's type.
  virtual void take_value(Completion& /*source*/) {}

  // Frees a value that no consumer is left to read.
  virtual void drop_value() {}

  // Null unless the work is on a GPU. Set before any consumer can look.
  const std::shared_ptr<const Launch>& launch() const { return launch_; }
  void set_launch(std::shared_ptr<const Launch> launch) { launch_ = std::move(launch); }
  // Whether the value may be used by work that is ordered after this work.
  bool enqueued() const;

  // If set, this Completion only presents the origin's result in another form; see `present`.
  const Ref<Completion>& origin() const { return origin_; }
  void set_origin(Ref<Completion> origin) { origin_ = std::move(origin); }

  // Not 0 if a trace has seen the call. Set before any consumer can look.
  uint64_t trace_mark() const { return origin_ ? origin_->trace_mark() : trace_mark_; }
  void set_trace_mark(uint64_t mark) { trace_mark_ = mark; }

  // Acquires the reads of consumers that have let go, so that a sole consumer may move the value.
  uint32_t consumers() const { return shares_.load(std::memory_order_acquire) / kConsumer; }

  friend void retain(Completion* completion) {
    completion->shares_.fetch_add(kConsumer, std::memory_order_relaxed);
  }
  friend void release(Completion* completion) { completion->drop(kConsumer); }

 private:
  static constexpr uint32_t kProducer = 1;
  static constexpr uint32_t kConsumer = 2;

  void drop(uint32_t share);

  std::atomic<uint32_t> shares_{kProducer + kConsumer};
  // A stack of listeners until the work is finished, then `this`. seq_cst, since threads test for
  // readiness before they sleep.
  std::atomic<void*> listeners_{nullptr};
  absl::Status status_;
  std::shared_ptr<const Launch> launch_;
  Ref<Completion> origin_;
  uint64_t trace_mark_ = 0;
};

}  // namespace funcol::detail
