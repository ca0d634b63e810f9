// The order of launches, and when each may go.
#include "nccl/dispatcher.h"

#include <algorithm>
#include <utility>

namespace funcol::detail::nccl {
namespace {

// Whether the peer's end of this message is a separate call that needs nothing else to finish.
bool peer_waits_for_it_alone(const GpuTask::Part* part) {
  return part->is_message_to_peer() && part->checked.load() &&
         part->peer_header().alone_after == part->comm->messages[part->peer];
}

bool have_one_peer(absl::Span<GpuTask::Part* const> parts) {
  return std::ranges::all_of(
      parts, [&](const GpuTask::Part* part) { return part->peer == parts[0]->peer; });
}

// NCCL runs the communicators of one launch in turn, so each can block the next.
bool spans_communicators(absl::Span<GpuTask::Part* const> parts) {
  return std::ranges::any_of(
      parts, [&](const GpuTask::Part* part) { return part->comm != parts[0]->comm; });
}

// Whether one of the parts could hold up the others, if they were launched together.
bool could_block(absl::Span<GpuTask::Part* const> parts) {
  return spans_communicators(parts) || std::ranges::any_of(parts, [](const GpuTask::Part* part) {
           return part->is_first_contact() && !peer_waits_for_it_alone(part);
         });
}

}  // namespace

Dispatcher::Dispatcher(Gpu& gpu, CommCache& comms, Watchdog& watchdog, CUstream stream,
                       std::shared_ptr<Allocator> allocator, std::weak_ptr<Engine> engine)
    : gpu_(gpu),
      comms_(comms),
      watchdog_(watchdog),
      stream_(stream),
      allocator_(std::move(allocator)),
      engine_(std::move(engine)) {}

void Dispatcher::submit(const std::shared_ptr<GpuTask>& task, absl::FunctionRef<void()> announce) {
  std::unique_lock lock(mutex_);
  const bool first = !advancing_ && waiting_.empty();
  advancing_ |= first;
  lock.unlock();
  const bool planned = first && plan(*task);
  announce();
  const bool launched = planned && advance(task, false);
  if (!launched) leave_callers_stream(*task);
  lock.lock();
  if (first) advancing_ = false;
  if (!launched) waiting_.insert(first ? waiting_.begin() : waiting_.end(), task);
  if (first ? !waiting_.empty() : waiting_.size() == 1) changed_.notify_all();
}

void Dispatcher::poll() {
  if (const std::shared_ptr<Engine> engine = engine_.lock()) {
    while (engine->poll(nullptr)) {
    }
  }
  watchdog_.retire();
}

void Dispatcher::notify() {
  const std::lock_guard lock(mutex_);
  notified_ = true;
  if (!waiting_.empty()) changed_.notify_all();
}

void Dispatcher::run() {
  // Poll too, since operands from the host and the GPU's progress send no notification.
  constexpr auto kRetry = std::chrono::microseconds(200);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || (!waiting_.empty() && !advancing_); });
    if (stopping_ || exiting()) return;
    std::shared_ptr<GpuTask> task = waiting_.front();
    advancing_ = true;
    notified_ = false;
    lock.unlock();
    bool launched = false;
    {
      const Gpu::Scope scope(gpu_);
      launched = advance(task, true);
    }
    lock.lock();
    advancing_ = false;
    if (stopping_) changed_.notify_all();
    if (launched) {
      waiting_.pop_front();
      // Only now, so that a caller that was waiting can launch its next call itself.
      lock.unlock();
      wake_engine();
      lock.lock();
    } else {
      changed_.wait_for(lock, kRetry, [&] { return notified_ || stopping_; });
    }
  }
}

bool Dispatcher::stop(absl::Duration limit) {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
  return changed_.wait_for(lock, absl::ToChronoMicroseconds(limit), [&] { return !advancing_; });
}

bool Dispatcher::advance(const std::shared_ptr<GpuTask>& shared, bool may_block) {
  GpuTask& task = *shared;
  if (!task.planned.load()) {
    if (!plan(task)) return false;
    wake_engine();
  }
  while (!task.ended() && !task.host_only &&
         !std::ranges::all_of(task.parts, &GpuTask::Part::launched)) {
    const Parts parts = ready_parts(task, may_block);
    if (parts.empty() || !has_room(task, may_block)) return false;
    launch(task, parts);
  }
  if (task.launching.load()) finish_launch(shared);
  return true;
}

Dispatcher::Parts Dispatcher::ready_parts(GpuTask& task, bool may_block) {
  Parts parts;
  for (GpuTask::Part& part : task.parts) {
    if (!part.launched) parts.push_back(&part);
  }
  const bool checks_first = task.checks_first || spans_communicators(parts);
  if (!checks_first && std::ranges::none_of(parts, &GpuTask::Part::is_first_contact)) {
    return task.may_connect && !may_block ? Parts() : parts;
  }
  if (!may_block) return {};
  if (!checks_first && have_one_peer(parts)) {
    // One checked message shows that the only peer is about to connect.
    const auto checked = [](const GpuTask::Part* part) { return part->checked.load(); };
    return std::ranges::any_of(parts, checked) ? parts : Parts();
  }

  // A peer that has yet to call, or to connect, may be waiting on what this exchange sends to
  // another peer. So messages that are sure to finish go ahead of messages that could block.
  const bool verified = task.verified();
  if (task.captured) return verified ? parts : Parts();
  if (verified && !could_block(parts)) return parts;
  Parts ahead;
  std::ranges::copy_if(parts, std::back_inserter(ahead), peer_waits_for_it_alone);
  return ahead.empty() && verified ? parts : ahead;
}

bool Dispatcher::has_room(const GpuTask& task, bool may_block) {
  // The pause is bounded: other ranks may be waiting for this rank elsewhere, so the calls in
  // flight may never finish.
  constexpr absl::Duration kLongestTrimPause = absl::Seconds(1);
  // A split needs a parent with no work in flight.
  if (task.split && !has_left_device(last_launched_)) return false;
  if (watchdog_.congested()) return false;
  if (task.captured || !gpu_.cache().trim_is_due()) return true;
  if (!may_block) return false;
  if (!trim_pause_) trim_pause_.emplace(kLongestTrimPause);
  if (!gpu_.cache().trim() && !trim_pause_->passed()) return false;
  gpu_.cache().forgo_trim();
  trim_pause_.reset();
  return true;
}

void Dispatcher::wake_engine() const {
  if (const std::shared_ptr<Engine> engine = engine_.lock()) engine->wake();
}

}  // namespace funcol::detail::nccl
