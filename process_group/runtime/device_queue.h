// The seam between the runtime and a backend for GPUs, whose calls are ordered on streams.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <memory>
#include <optional>

#include "funcol/process_group/detail/completion.h"
#include "funcol/process_group/device.h"
#include "runtime/operation.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {

class Communicator;
class Engine;

// The launch of a call on a GPU, as seen by the call's futures and by the calls chained to them.
// Any thread may use a Launch.
class Launch {
 public:
  virtual ~Launch() = default;

  // Whether the work is on a stream. An acquire of the result's storage, which is then set for
  // good.
  virtual bool enqueued() const = 0;
  // Once enqueued, makes `stream` wait for the work. False if only waiting on the host will do.
  virtual absl::StatusOr<bool> order(Stream stream) const = 0;
  // Publishes what has finished on the device. The caller keeps the call's group alive.
  virtual void poll() const = 0;
  // Whether some rank is not yet known to have made the call.
  virtual bool awaits_ranks() const = 0;
  // The call's place, from 1, in the order in which the rank's calls launch.
  virtual uint64_t sequence() const = 0;
};

// Calls of one group that launch as one, each with its queue on the host.
struct DeviceRequest {
  // The DeviceQueue takes their operations before `submit` returns.
  absl::Span<Request> parts;
  // The producer's shares of every Completion that finishes with the calls.
  absl::InlinedVector<Completion*, 1> results;
  // If set, the request makes this subgroup's share of the device set-up; null on a non-member.
  std::optional<const Communicator*> subgroup;
};

// One rank's calls on its GPU, which launch in call order. Each call also takes its place in its
// group's OpQueue, where the ranks check that they agree. Any thread may use a DeviceQueue.
class DeviceQueue {
 public:
  virtual ~DeviceQueue() = default;

  virtual void submit(Communicator& group, DeviceRequest request) = 0;
  // Fails all pending and later calls, and aborts their communicators.
  virtual void abort(const absl::Status& cause) = 0;
  // Ends the group's work within the timeout and frees its resources, once its OpQueues are
  // drained.
  virtual void close(Communicator& group) = 0;
  // Once all groups are closed.
  virtual void shut_down() = 0;
};

// `wait_on` hands out a result before its call is known to be good. `error_in` gives the error of a
// call that `memory`'s contents come from, if such a call has failed by now. `note_derived` says
// that the contents of `target` come from those of `source`. Both ignore the host's memory.
absl::Status error_in(Memory& memory);
void note_derived(Memory& source, Memory& target);
// As `error_in`, for a caller that gives the error straight to the program.
inline absl::Status collect_error_in(Memory& memory) {
  absl::Status error = error_in(memory);
  collect_error(error);
  return error;
}

// Both give kFailedPrecondition, with what is missing, where no call could run on a GPU.
absl::StatusOr<int> count_devices();
absl::StatusOr<std::shared_ptr<DeviceQueue>> start_device_queue(
    Device device, const std::shared_ptr<Engine>& engine,
    const std::shared_ptr<Allocator>& allocator);

}  // namespace funcol::detail
