// Stream capture, graphs and their user objects.
#include <utility>

#include "driver.h"

namespace funcol::simulator {

// Capture is named in headers, so the types of its members cannot be file-local.
struct UserObject {
  UserObject(CUhostFn destroy_function, void* destroy_argument)
      : destroy(destroy_function), argument(destroy_argument) {}
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject() {
    // The destructor tells the program that the graphs' work is over.
    host_clock().include(last_use);
    start_callback(destroy, argument);
  }

  CUhostFn destroy;
  void* argument;
  // The references that the program holds. Graphs hold shared pointers instead.
  unsigned references = 0;
  Clock last_use;
};

struct Node {
  Work work;
  // The index of the captured stream on which the work was enqueued.
  size_t branch;
  std::vector<size_t> after;
};

// Shared by a graph, its executables and their replays in flight.
struct Graph {
  std::vector<Node> nodes;
  std::vector<int> branch_devices;
  std::vector<std::shared_ptr<UserObject>> objects;
};

struct Capture {
  struct Branch {
    StreamPtr stream;
    // The nodes that the stream's next node follows: usually just its last node.
    std::vector<size_t> tail = {};
  };

  uint64_t id = new_id();
  uint64_t thread = this_thread().id;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool invalidated = false;
  CUgraph handle = nullptr;
  // `graph` and `branches` are empty once the capture has ended. The first branch is the stream
  // that began the capture.
  std::shared_ptr<Graph> graph;
  std::vector<Branch> branches;
};

namespace {

struct Executable {
  std::shared_ptr<Graph> graph;
  std::vector<StreamPtr> branches = {};
  OpPtr last_replay = {};
};

struct Graphs {
  std::vector<std::shared_ptr<Capture>> captures;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphExec, Executable> executables;
  Handles<CUuserObject, UserObject> objects;
};

Graphs& graphs() { return forever<Graphs>(); }

std::shared_ptr<Graph> graph_of(CUgraph handle) {
  inject_failure(this_thread().device);
  return graphs().graphs.at(handle, Rule::kCapture, "graph");
}

std::shared_ptr<Executable> executable_of(CUgraphExec handle) {
  inject_failure(this_thread().device);
  return graphs().executables.at(handle, Rule::kCapture, "executable graph");
}

void add_branch(const std::shared_ptr<Capture>& capture, const StreamPtr& stream) {
  if (is_legacy(*stream)) {
    break_capture(*capture, "the legacy stream cannot be captured",
                  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  capture->branches.push_back({stream});
  capture->graph->branch_devices.push_back(stream->device);
  stream->capture = capture;
}

void begin_capture(const StreamPtr& stream, CUstreamCaptureMode mode) {
  if (stream->capture) refuse(Rule::kCapture, "already capturing", CUDA_ERROR_ILLEGAL_STATE);
  const auto capture = std::make_shared<Capture>();
  capture->mode = mode;
  capture->graph = std::make_shared<Graph>();
  add_branch(capture, stream);
  capture->handle = graphs().graphs.add(capture->graph);
  graphs().captures.push_back(capture);
}

bool all_work_is_joined(const Capture& capture) {
  const std::vector<Node>& nodes = capture.graph->nodes;
  std::vector<bool> joined(nodes.size());
  for (const size_t node : capture.branches.front().tail) joined[node] = true;
  for (size_t node = nodes.size(); node-- > 0;) {
    if (!joined[node] && nodes[node].work.make_task) return false;
    if (!joined[node]) continue;
    for (const size_t earlier : nodes[node].after) joined[earlier] = true;
  }
  return true;
}

CUgraph end_capture(const StreamPtr& stream) {
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!capture) refuse(Rule::kCapture, "not capturing", CUDA_ERROR_ILLEGAL_STATE);
  if (!began_capture(*stream)) {
    break_capture(*capture, "another stream began the capture",
                  CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  }
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread().id) {
    break_capture(*capture, "another thread began the capture",
                  CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  const bool joined = all_work_is_joined(*capture);
  for (const Capture::Branch& branch : capture->branches) branch.stream->capture = nullptr;
  capture->branches.clear();
  capture->graph = nullptr;
  std::erase(graphs().captures, capture);
  if (joined && !capture->invalidated) return capture->handle;
  graphs().graphs.live.erase(capture->handle);
  if (capture->invalidated) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  refuse(Rule::kCapture, "a forked stream was not joined back", CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

CUstreamCaptureStatus capture_status(const Stream& stream) {
  if (is_legacy(stream)) {
    for (const StreamPtr& other : blocking_streams(stream.device)) {
      if (other->capture) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
    }
  }
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void replay(Executable& executable, const StreamPtr& stream) {
  if (stream->capture) refuse(Rule::kCapture, "capturing a graph's launch is not simulated");
  const std::shared_ptr<Graph> graph = executable.graph;
  const OpPtr start = enqueue(stream, {this_thread().call}, {executable.last_replay}).op;
  std::vector<OpPtr> ops;
  for (const Node& node : graph->nodes) {
    std::vector<OpPtr> after = {start};
    for (const size_t earlier : node.after) after.push_back(ops[earlier]);
    ops.push_back(submit(executable.branches[node.branch], node.work, std::move(after)));
  }
  const Work keep_graph = simple_work([graph](const Op& op) {
    for (const auto& object : graph->objects) object->last_use.include(op.clock);
  });
  executable.last_replay = submit(stream, keep_graph, std::move(ops));
}

void release_object(CUuserObject handle, unsigned count) {
  const auto object = graphs().objects.at(handle, Rule::kCapture, "user object");
  if (count > object->references) refuse(Rule::kCapture, "gives up references that it lacks");
  object->references -= count;
  if (object->references == 0) graphs().objects.live.erase(handle);
}

template <class T>
void set_if_asked(T* out, const std::type_identity_t<T>& value) {
  if (out != nullptr) *out = value;
}

}  // namespace

void break_capture(Capture& capture, const std::string& what, CUresult result) {
  capture.invalidated = true;
  refuse(Rule::kCapture, what, result);
}

void refuse_if_unsafe_for_captures() {
  const ThreadState& thread = this_thread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : graphs().captures) {
    if (capture->thread == thread.id && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
      break_capture(*capture, "this thread is capturing, and is not in relaxed mode",
                    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
        thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL) {
      break_capture(*capture, "this thread is in global mode, and another is capturing in it",
                    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
}

bool began_capture(const Stream& stream) {
  return stream.capture && stream.capture->branches.front().stream.get() == &stream;
}

std::vector<size_t>& capture_tail(const StreamPtr& stream) {
  if (!stream->capture) refuse(Rule::kCapture, "not capturing", CUDA_ERROR_ILLEGAL_STATE);
  return std::ranges::find(stream->capture->branches, stream, &Capture::Branch::stream)->tail;
}

Mark capture_work(const StreamPtr& stream, const Work& work, const Mark& after) {
  if (after.capture && !after.capture->graph) {
    refuse(Rule::kCapture, "the event's capture has ended", CUDA_ERROR_CAPTURED_EVENT);
  }
  if (!stream->capture) add_branch(after.capture, stream);
  Capture& capture = *stream->capture;
  if (capture.invalidated) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  if (after.op) {
    break_capture(capture, "a captured stream waits for work outside the capture",
                  CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  if (after.capture && after.capture != stream->capture) {
    break_capture(capture, "joins two captures", CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  const auto branch = std::ranges::find(capture.branches, stream, &Capture::Branch::stream);
  Node node{work, static_cast<size_t>(branch - capture.branches.begin()), branch->tail};
  if (after.capture) node.after.push_back(after.node);
  branch->tail = {capture.graph->nodes.size()};
  capture.graph->nodes.push_back(std::move(node));
  return {.capture = stream->capture, .node = branch->tail.front()};
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return cuda_call(__func__, [&] {
    inject_failure(this_thread().device);
    *mode = static_cast<CUstreamCaptureMode>(std::exchange(this_thread().capture_mode, *mode));
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return cuda_call(__func__, [&] { begin_capture(stream_of(stream), mode); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = nullptr;
  return cuda_call(__func__, [&] { *graph = end_capture(stream_of(stream)); });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return cuda_call(__func__, [&] { *status = capture_status(*stream_of(stream)); });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** dependencies,
#if CUDA_VERSION >= 13000
                                const CUgraphEdgeData** /*edges*/,
#endif
                                size_t* dependency_count) {
  return cuda_call(__func__, [&] {
    const StreamPtr stream = stream_of(handle);
    if (dependencies != nullptr || dependency_count != nullptr) {
      refuse(Rule::kCapture, "a capture's nodes are not simulated");
    }
    *status = capture_status(*stream);
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    set_if_asked(id, stream->capture->id);
    set_if_asked(graph, stream->capture->handle);
  });
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* argument, CUhostFn destroy,
                            unsigned references, unsigned flags) {
  return cuda_call(__func__, [&] {
    inject_failure(this_thread().device);
    if (references == 0 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) {
      throw Refusal{CUDA_ERROR_INVALID_VALUE};
    }
    const auto object = std::make_shared<UserObject>(destroy, argument);
    object->references = references;
    *handle = graphs().objects.add(object);
  });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  return cuda_call(__func__, [&] {
    inject_failure(this_thread().device);
    release_object(object, count);
  });
}

CUresult cuGraphRetainUserObject(CUgraph handle, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return cuda_call(__func__, [&] {
    const auto graph = graph_of(handle);
    graph->objects.push_back(graphs().objects.at(object, Rule::kCapture, "user object"));
    if ((flags & CU_GRAPH_USER_OBJECT_MOVE) != 0) release_object(object, count);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return cuda_call(__func__, [&] {
    const auto executable = std::make_shared<Executable>(Executable{graph_of(graph)});
    for (const int device : executable->graph->branch_devices) {
      executable->branches.push_back(std::make_shared<Stream>(device, false));
    }
    *handle = graphs().executables.add(executable);
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return cuda_call(__func__, [&] {
    const StreamPtr stream = stream_of(handle);
    replay(*executable_of(executable), stream);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return cuda_call(__func__, [&] {
    executable_of(executable);
    graphs().executables.live.erase(executable);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return cuda_call(__func__, [&] {
    graph_of(graph);
    graphs().graphs.live.erase(graph);
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
