// Shared by the files that implement CUDA's calls, and used by the simulated NCCL.
#pragma once

#include <cuda.h>

#include "scheduler.h"

namespace funcol::simulator {

template <class Body>
CUresult cuda_call(const char* name, const Body& body) {
  return static_cast<CUresult>(enter(name, [&] {
    if (!machine().initialized) throw Refusal{CUDA_ERROR_NOT_INITIALIZED};
    return body();
  }));
}

// What cuDeviceGetName returns. Defined by each library that is built on these files.
extern const char* const kDeviceName;

// Ends the call if a failure was injected, or the device has faulted.
void admit(int device);
// Refuses a thread that has no current context.
int current_device();

// A null handle means the legacy stream of `device`, or of the current device if `device` is -1.
StreamPtr stream_of(CUstream handle, int device = -1);
// For a call that needs the stream's context to be current.
StreamPtr current_stream_of(CUstream handle);
bool is_legacy(const Stream& stream);
// Every stream of the device that the legacy stream synchronises with.
std::vector<StreamPtr> blocking_streams(int device);

// A point in a stream: an op, or while it is being captured a node of the capture.
struct Mark {
  OpPtr op = {};
  std::shared_ptr<Capture> capture = {};
  size_t node = 0;
};

// Submits the work, with the legacy stream's implicit waits, or captures it.
Mark enqueue(const StreamPtr& stream, const Work& work, const Mark& after = {});
inline Mark mark(const StreamPtr& stream) { return enqueue(stream, {this_thread().call}); }
inline void wait_for(const StreamPtr& stream, const Mark& point) {
  enqueue(stream, {this_thread().call}, point);
}

// enqueue() for when the stream or `after` is in a capture.
Mark capture_work(const StreamPtr& stream, const Work& work, const Mark& after);
// Whether the stream began, rather than joined, a capture that is still open.
bool began_capture(const Stream& stream);
// The nodes that the next work on a capturing stream will follow.
std::vector<size_t>& capture_tail(const StreamPtr& stream);
// Refuses the call, and invalidates the capture.
[[noreturn]] void break_capture(Capture& capture, const std::string& what, CUresult result);
// Refuses a call that a capture in progress forbids, given the capture's mode and this thread's.
void refuse_if_unsafe_for_captures();

}  // namespace funcol::simulator
