// The seam between the runtime and a backend for GPUs, whose calls are ordered on streams.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <vector>

#include "funcol/process_group/detail/completion.h"
#include "funcol/process_group/device.h"
#include "runtime/operation.h"
#include "runtime/route.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {

class Communicator;
class Engine;

// A call on a GPU, as its futures and the calls chained to it see it. Any thread may call it.
class Launch {
 public:
  virtual ~Launch() = default;

  // Whether the work is on a stream. It acquires the result's storage, which is then set for good.
  virtual bool enqueued() const = 0;
  // Once enqueued, makes `stream` wait for the work. False if only waiting on the host will do.
  virtual absl::StatusOr<bool> order(Stream stream) const = 0;
  // Publishes what has finished on the device. The caller keeps the call's group alive.
  virtual void poll() const = 0;
  // Whether some rank is not yet known to have made the call.
  virtual bool awaits_ranks() const = 0;
  // Its place, from 1, in the order in which the rank's calls launch.
  virtual uint64_t sequence() const = 0;
};

// Calls of one group that launch as one, each with its lane.
struct DeviceRequest {
  struct Part {
    std::unique_ptr<Operation> operation;
    Route route;
    OpQueue* lane;
  };

  std::vector<Part> parts;
  // The producer's shares of all that finishes with them.
  std::vector<Completion*> results;
  // If set, the request makes this subgroup's share of the device set-up; null on a non-member.
  std::optional<const Communicator*> subgroup;
};

// One rank's calls on its GPU, which launch in call order. Each also takes its place in its group's
// host lane, where the ranks check that they agree. Any thread may call it.
class DeviceQueue {
 public:
  virtual ~DeviceQueue() = default;

  virtual void submit(Communicator& group, DeviceRequest request) = 0;
  // Fails all its calls, later ones too, and aborts their communicators.
  virtual void abort(const absl::Status& cause) = 0;
  // Once the group's lanes are drained: ends its work within the timeout, and frees what it has.
  virtual void close(Communicator& group) = 0;
  // Once all groups are closed.
  virtual void shut_down() = 0;
};

// `wait_on` hands out a result before its call is known to be good. The first gives the error of a
// call that `memory`'s contents come from, if one has failed by now. The second says that the
// contents of `target` come from those of `source`. Both ignore the host's memory.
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
