// Streams, events and host functions.
#include <map>

#include "driver.h"

namespace funcol::simulator {
namespace {

struct Event {
  int device;
  Mark last_record = {};
};

struct Streams {
  Handles<CUstream, Stream> created;
  // By device and thread. Thread 0 stands for the legacy stream.
  std::map<std::pair<int, uint64_t>, StreamPtr> implicit;
  Handles<CUevent, Event> events;
};

Streams& streams() { return forever<Streams>(); }

const StreamPtr& implicit_stream(int device, uint64_t thread) {
  StreamPtr& stream = streams().implicit[{device, thread}];
  if (!stream) stream = std::make_shared<Stream>(device, thread != 0);
  return stream;
}

std::vector<OpPtr> implicit_waits(const Stream& stream) {
  if (stream.blocking) return {implicit_stream(stream.device, 0)->tail};
  std::vector<OpPtr> tails;
  if (!is_legacy(stream)) return tails;
  for (const StreamPtr& other : blocking_streams(stream.device)) {
    if (other->capture) {
      break_capture(*other->capture, "uses the legacy stream while a blocking one is captured",
                    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    tails.push_back(other->tail);
  }
  return tails;
}

std::shared_ptr<Event> event_of(CUevent handle) {
  auto event = streams().events.at(handle, Rule::kStreamsAndEvents, "event");
  admit(event->device);
  return event;
}

Mark last_record_of(CUevent handle) {
  Mark record = event_of(handle)->last_record;
  // CUDA counts an event that was never recorded as complete, which hides the mistake.
  if (!record.op && !record.capture)
    refuse(Rule::kStreamsAndEvents, "the event was never recorded");
  return record;
}

CUresult query(CUevent handle) {
  const Mark record = last_record_of(handle);
  if (record.capture) {
    break_capture(*record.capture, "the event was last recorded in a capture",
                  CUDA_ERROR_CAPTURED_EVENT);
  }
  refuse_if_unsafe_for_captures();
  ++device_at(streams().events.live.at(handle)->device).counters.event_queries;
  if (!record.op->done) {
    hurry();
    return CUDA_ERROR_NOT_READY;
  }
  host_clock().include(record.op->clock);
  return CUDA_SUCCESS;
}

void synchronize_stream(const StreamPtr& stream) {
  if (stream->capture) {
    break_capture(*stream->capture, "the stream is being captured",
                  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  refuse_if_unsafe_for_captures();
  ++device_at(stream->device).counters.host_synchronizations;
  synchronize(stream->device, {mark(stream).op});
  admit(stream->device);
}

class HostFunction : public Task {
 public:
  HostFunction(CUhostFn function, void* argument) : function_(function), argument_(argument) {}

  Progress advance(const Op& op) override {
    if (returned_) return *returned_ ? Progress::kDone : Progress::kStuck;
    // The function may tell any thread that the stream has come this far.
    host_clock().include(op.clock);
    returned_ = start_callback(function_, argument_);
    return Progress::kMoved;
  }

 private:
  CUhostFn function_;
  void* argument_;
  std::shared_ptr<const bool> returned_;
};

}  // namespace

StreamPtr stream_of(CUstream handle, int device) {
  StreamPtr stream;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const bool per_thread = handle == CU_STREAM_PER_THREAD;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (handle == nullptr || handle == CU_STREAM_LEGACY || per_thread) {
    stream =
        implicit_stream(device < 0 ? current_device() : device, per_thread ? this_thread().id : 0);
  } else {
    stream = streams().created.at(handle, Rule::kStreamsAndEvents, "stream");
  }
  if (device < 0) admit(stream->device);
  return stream;
}

StreamPtr current_stream_of(CUstream handle) {
  StreamPtr stream = stream_of(handle);
  if (current_device() != stream->device) {
    refuse(Rule::kContext, text("the stream is of device ", stream->device, ", but device ",
                                current_device(), " is current"));
  }
  return stream;
}

bool is_legacy(const Stream& stream) { return implicit_stream(stream.device, 0).get() == &stream; }

std::vector<StreamPtr> blocking_streams(int device) {
  std::vector<StreamPtr> found;
  const auto consider = [&](const StreamPtr& stream) {
    if (stream->device == device && stream->blocking) found.push_back(stream);
  };
  for (const auto& entry : streams().created.live) consider(entry.second);
  for (const auto& entry : streams().implicit) consider(entry.second);
  return found;
}

Mark enqueue(const StreamPtr& stream, const Work& work, const Mark& after) {
  if (stream->destroyed) refuse(Rule::kStreamsAndEvents, "the stream was destroyed before launch");
  if (stream->capture || after.capture) return capture_work(stream, work, after);
  std::vector<OpPtr> earlier = implicit_waits(*stream);
  earlier.push_back(after.op);
  return {.op = submit(stream, work, std::move(earlier))};
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return cuda_call(__func__, [&] {
    admit(current_device());
    const bool blocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
    *stream = streams().created.add(std::make_shared<Stream>(current_device(), blocking));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return cuda_call(__func__, [&] {
    const StreamPtr stream = streams().created.at(handle, Rule::kStreamsAndEvents, "stream");
    admit(stream->device);
    if (began_capture(*stream)) refuse(Rule::kCapture, "the stream is being captured");
    stream->destroyed = true;
    streams().created.live.erase(handle);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return cuda_call(__func__, [&] { synchronize_stream(stream_of(stream)); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  return cuda_call(__func__, [&] {
    const StreamPtr stream = stream_of(handle);
    if (flags != 0) refuse(Rule::kStreamsAndEvents, "flags are not simulated");
    wait_for(stream, last_record_of(event));
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return cuda_call(__func__, [&] {
    admit(current_device());
    ++device_at(current_device()).counters.events_created;
    *event = streams().events.add(std::make_shared<Event>(Event{current_device()}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return cuda_call(__func__, [&] {
    event_of(event);
    streams().events.live.erase(event);
  });
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
  return cuda_call(__func__, [&] {
    const auto event = event_of(event_handle);
    const StreamPtr stream = stream_of(stream_handle);
    if (event->device != stream->device) {
      refuse(Rule::kStreamsAndEvents, "the event and the stream are of different devices",
             CUDA_ERROR_INVALID_HANDLE);
    }
    event->last_record = mark(stream);
  });
}

CUresult cuEventQuery(CUevent event) {
  return cuda_call(__func__, [&] { return query(event); });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return cuda_call(__func__, [&] {
    const auto make_task = [=](const OpPtr&) {
      return std::make_unique<HostFunction>(function, argument);
    };
    enqueue(stream_of(stream), {this_thread().call, make_task});
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
