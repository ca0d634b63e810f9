// Collectives, sends and receives: their arguments, first connections and launch.
#include "communicator.h"

namespace funcol::simulator {
namespace {

constexpr int kFirstVersionWithFloat8 = 22403;
constexpr int kFloat8Types = 2;
// An all-reduce changes from a tree to a ring at a size that is no power of two.
constexpr size_t kLargestTreeBytes = 1500;

// Calls with the same key use the same connections.
std::pair<Kind, Channel> connections_for(const Call& call, int rank) {
  constexpr Channel kRing = {-2, -2};
  if (call.kind == Kind::kAllReduce && call.share_bytes > kLargestTreeBytes)
    return {call.kind, kRing};
  return {call.is_message() ? Kind::kSend : call.kind, channel_of(call, rank)};
}

void check_arguments(const Call& call, int ranks) {
  if (call.root < 0 || call.root >= ranks) {
    fail(ncclInvalidArgument, text("root or peer ", call.root, " is not below ", ranks));
  }
  const int types =
      ncclBfloat16 + 1 + (nccl_version() < kFirstVersionWithFloat8 ? 0 : kFloat8Types);
  if (static_cast<unsigned>(call.dtype) >= static_cast<unsigned>(types)) {
    fail(ncclInvalidArgument, text("no dtype is numbered ", call.dtype));
  }
  if (call.op >= ncclNumOps) fail(ncclInvalidArgument, text("no op is numbered ", call.op));
  if (call.count > machine().device_bytes) refuse(Rule::kMemory, "the count overruns the device");
}

// A group's calls run in any order, so no call may write memory that another reads or writes.
void check_members_are_independent(const std::vector<GroupedCall>& members) {
  struct Buffer {
    Span span;
    bool written;
    const Call* call;
  };
  std::multimap<uint64_t, Buffer> buffers;
  for (const GroupedCall& member : members) {
    const Call& call = member.call;
    buffers.emplace(call.input.address, Buffer{call.input, false, &call});
    buffers.emplace(call.output.address, Buffer{call.output, true, &call});
  }
  for (auto left = buffers.begin(); left != buffers.end(); ++left) {
    const Buffer& first = left->second;
    for (auto right = next(left); right != buffers.end() && right->first < first.span.end();
         ++right) {
      const Buffer& second = right->second;
      if (first.call != second.call && (first.written || second.written) &&
          first.span.overlaps(second.span)) {
        refuse(Rule::kGroups, text(first.call->name, " and ", second.call->name,
                                   " of one group share memory that one of them writes"));
      }
    }
  }
}

// One communicator's part of a group.
class Launch {
 public:
  explicit Launch(CommunicatorPtr communicator) : communicator_(std::move(communicator)) {}

  void add(const GroupedCall& member) {
    calls_.push_back(member.call);
    if (std::ranges::count(streams_, member.stream) == 0) streams_.push_back(member.stream);
  }

  void check() const {
    if (communicator_->aborted) fail(ncclInternalError, "the communicator was aborted");
    int unmatched = 0;
    for (const Call& call : calls_) {
      if (call.is_message() && call.root == communicator_->rank) {
        unmatched += call.kind == Kind::kSend ? 1 : -1;
      }
    }
    if (unmatched != 0) fail(ncclInvalidUsage, "a message to self needs both ends in one group");
  }

  void ask_to_connect() {
    if (device_at(communicator_->device).silent) return;
    check_first_handshake();
    const int rank = communicator_->rank;
    for (const Call& call : calls_) {
      if (communicator_->size() == 1 || (call.is_message() && call.root == rank)) continue;
      std::vector<int>& asked = communicator_->clique->connections[connections_for(call, rank)];
      if (std::ranges::count(asked, rank) == 0) {
        if (call.captured) refuse(Rule::kCapture, text(call.name, " is captured with no warm-up"));
        asked.push_back(rank);
      }
      connections_.emplace_back(&call, &asked);
    }
  }

  // The peers that have yet to ask for a connection that this launch needs.
  std::vector<int> absent_peers() const {
    std::vector<int> absent;
    for (const auto& [call, asked] : connections_) {
      for (int peer = 0; peer < communicator_->size(); ++peer) {
        const bool needed = !call->is_message() || peer == call->root;
        if (needed && std::ranges::count(*asked, peer) == 0) absent.push_back(peer);
      }
    }
    return absent;
  }

  void list_awaited(Awaited& awaited) const {
    for (const int peer : absent_peers()) {
      const Clique::Member& member = communicator_->clique->members[peer];
      // A peer that has finalized never comes, so report this rank as waiting for itself.
      awaited.hosts.push_back(member.finalized ? communicator_->device : member.device);
    }
  }

  // The kernel goes on the first stream, and the group's other streams are ordered with it.
  void enqueue_kernel() const {
    const StreamPtr& first = streams_.front();
    for (size_t other = 1; other < streams_.size(); ++other) wait_for(first, mark(streams_[other]));
    if (calls_.front().captured != (first->capture != nullptr)) {
      refuse(Rule::kCapture, "a capture began or ended between a call and its launch");
    }
    const Mark kernel = enqueue(first, launch_work(communicator_, calls_));
    for (size_t other = 1; other < streams_.size(); ++other) wait_for(streams_[other], kernel);
  }

 private:
  // With the rank half way round the ring, NCCL connects all directions that a group needs in one
  // message. The peer cannot read that message if it needs only one direction.
  void check_first_handshake() const {
    const int rank = communicator_->rank;
    const int size = communicator_->size();
    const int opposite = (rank + size / 2) % size;
    auto& handshakes = communicator_->clique->first_handshakes;
    if (size % 2 != 0 || handshakes.contains(rank)) return;
    for (const Call& call : calls_) {
      if (call.is_message() && call.root == opposite)
        handshakes[rank].insert(channel_of(call, rank));
    }
    if (handshakes.contains(rank) && handshakes.contains(opposite) &&
        handshakes[rank].size() != handshakes[opposite].size() &&
        !machine().modes.hang_like_hardware) {
      violation(Rule::kConnections, text("of ranks ", rank, " and ", opposite,
                                         ", one connects both directions and the other one"));
    }
  }

  CommunicatorPtr communicator_;
  std::vector<Call> calls_;
  std::vector<StreamPtr> streams_;
  std::vector<std::pair<const Call*, const std::vector<int>*>> connections_;
};

void add_to_group(Call call, ncclComm_t handle, CUstream stream_handle) {
  const CommunicatorPtr communicator = usable_communicator(handle);
  ++device_at(communicator->device).counters.nccl_calls;
  check_arguments(call, communicator->size());
  const StreamPtr stream = stream_of(stream_handle, communicator->device);
  if (stream->device != communicator->device) {
    refuse(Rule::kContext, "the stream and the communicator are of different devices");
  }
  if (call.count == 0 && !call.is_message()) return;
  call.name = this_thread().call;
  call.captured = stream->capture != nullptr;
  locate_buffers(call, *communicator);
  if (communicator->size() == 1 && !call.is_message()) {
    enqueue(stream, launch_work(communicator, {call}));
    return;
  }
  std::vector<GroupedCall>& calls = this_group().calls;
  if (!calls.empty() && calls.front().call.captured != call.captured) {
    refuse(Rule::kCapture, "a group mixes captured and plain streams");
  }
  calls.push_back({communicator, stream, call});
}

}  // namespace

ncclResult_t communicate(const char* name, const Call& call, ncclComm_t handle, CUstream stream) {
  return grouped_call(name, [&] { add_to_group(call, handle, stream); });
}

std::vector<Step> launch_steps(const std::vector<GroupedCall>& calls) {
  check_members_are_independent(calls);
  const auto is_earlier = [](const CommunicatorPtr& left, const CommunicatorPtr& right) {
    return std::tie(left->clique->launch_order, left->rank) <
           std::tie(right->clique->launch_order, right->rank);
  };
  std::map<CommunicatorPtr, std::shared_ptr<Launch>, decltype(is_earlier)> launches;
  for (const GroupedCall& member : calls) {
    std::shared_ptr<Launch>& launch = launches[member.communicator];
    if (!launch) launch = std::make_shared<Launch>(member.communicator);
    launch->add(member);
  }
  for (const auto& entry : launches) entry.second->check();
  std::vector<Step> steps;
  for (const auto& entry : launches) {
    const std::shared_ptr<Launch> launch = entry.second;
    launch->ask_to_connect();
    steps.push_back({Step::Type::kLaunch, entry.first,
                     [launch] { return launch->absent_peers().empty(); },
                     [launch](Awaited& awaited) { launch->list_awaited(awaited); },
                     [launch] { launch->enqueue_kernel(); }});
  }
  return steps;
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kAllReduce, send, recv, count, dtype, op}, comm, stream);
}

ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kReduce, send, recv, count, dtype, op, root}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kReduceScatter, send, recv, count, dtype, op}, comm, stream);
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                           ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kAllGather, send, recv, count, dtype}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kBroadcast, send, recv, count, dtype, ncclSum, root}, comm,
                     stream);
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t dtype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kSend, send, nullptr, count, dtype, ncclSum, peer}, comm,
                     stream);
}

ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t dtype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return communicate(__func__, {Kind::kRecv, nullptr, recv, count, dtype, ncclSum, peer}, comm,
                     stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
