// NCCL's collectives, sends and receives. Each call is recorded and forwarded to the real library,
// which checks, connects and plans it. Where NCCL would launch its kernel, a simulated kernel runs
// the recorded calls.
#include "communicators.h"

namespace funcol::real_nccl {
namespace {

using simulator::Call;
using simulator::Kind;

struct NotedCall {
  uint64_t thread;
  simulator::CommunicatorPtr communicator;
  CUstream stream;
  Call call;
};

std::vector<NotedCall>& noted_calls() { return simulator::forever<std::vector<NotedCall>>(); }

void note(Call call, ncclComm_t handle, CUstream stream) {
  const simulator::CommunicatorPtr communicator = communicator_of(handle);
  simulator::inject_failure(communicator->device);
  ++simulator::device_at(communicator->device).counters.nccl_calls;
  // NCCL launches no kernel for a collective that is empty or has one rank.
  if (!call.is_message() && (call.count == 0 || communicator->size() == 1)) return;
  call.name = simulator::this_thread().call;
  simulator::locate_buffers(call, *communicator);
  noted_calls().push_back({simulator::this_thread().id, communicator, stream, call});
}

template <class Real, class... Arguments>
ncclResult_t pass_on(const char* name, const Call& call, ncclComm_t handle, CUstream stream,
                     Real real, Arguments... arguments) {
  auto result =
      static_cast<ncclResult_t>(simulator::enter(name, [&] { note(call, handle, stream); }));
  if (result == ncclSuccess) result = real(arguments..., handle, stream);
  if (result != ncclSuccess && result != ncclInProgress) forget_unlaunched_calls();
  return result;
}

// NCCL may cut a group into several kernels. The first simulated kernel then does all of the work.
ncclResult_t launch_kernel(ncclComm_t handle, void* /*plan*/) {
  return static_cast<ncclResult_t>(simulator::enter("ncclLaunchKernel", [&] {
    const simulator::CommunicatorPtr communicator = communicator_of(handle);
    std::vector<Call> calls;
    simulator::StreamPtr stream;
    std::erase_if(noted_calls(), [&](NotedCall& noted) {
      if (noted.communicator != communicator) return false;
      // NCCL launches on the first call's stream, and orders the other streams with that stream.
      if (!stream) stream = simulator::stream_of(noted.stream, communicator->device);
      noted.call.captured = stream->capture != nullptr;
      calls.push_back(noted.call);
      return true;
    });
    if (stream) simulator::enqueue(stream, simulator::launch_work(communicator, calls));
  }));
}

// The proxy thread would otherwise wait for ever for a real kernel's data.
ncclResult_t skip_proxy(ncclComm_t /*handle*/, void* /*operation*/, bool* needed) {
  if (needed != nullptr) *needed = false;
  return ncclSuccess;
}

using AllToAll = decltype(&ncclAllGather);
using Rooted = decltype(&ncclBroadcast);

ncclResult_t all_to_all(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                        ncclComm_t comm, cudaStream_t stream) {
  constexpr const char* kName = "ncclAlltoAll";
  return pass_on(kName, {Kind::kAllToAll, send, recv, count, dtype}, comm, stream,
                 reinterpret_cast<AllToAll>(find_real(kName)), send, recv, count, dtype);
}

template <Kind kKind>
ncclResult_t gather_or_scatter(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                               int root, ncclComm_t comm, cudaStream_t stream) {
  constexpr const char* kName = kKind == Kind::kGather ? "ncclGather" : "ncclScatter";
  return pass_on(kName, {kKind, send, recv, count, dtype, ncclSum, root}, comm, stream,
                 reinterpret_cast<Rooted>(find_real(kName)), send, recv, count, dtype, root);
}

}  // namespace

void forget_unlaunched_calls() {
  const std::lock_guard lock(simulator::machine().mutex);
  std::erase_if(noted_calls(),
                [](const NotedCall& noted) { return noted.thread == simulator::this_thread().id; });
}

Replacements launch_functions() {
  return {{"_Z16ncclLaunchKernelP8ncclCommP14ncclKernelPlan", launch_kernel},
          {"_Z15ncclProxySaveOpP8ncclCommP11ncclProxyOpPb", skip_proxy}};
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return pass_on(__func__, {Kind::kAllReduce, send, recv, count, dtype, op}, comm, stream,
                 FUNCOL_REAL(ncclAllReduce), send, recv, count, dtype, op);
}

ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return pass_on(__func__, {Kind::kReduce, send, recv, count, dtype, op, root}, comm, stream,
                 FUNCOL_REAL(ncclReduce), send, recv, count, dtype, op, root);
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return pass_on(__func__, {Kind::kReduceScatter, send, recv, count, dtype, op}, comm, stream,
                 FUNCOL_REAL(ncclReduceScatter), send, recv, count, dtype, op);
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                           ncclComm_t comm, cudaStream_t stream) {
  return pass_on(__func__, {Kind::kAllGather, send, recv, count, dtype}, comm, stream,
                 FUNCOL_REAL(ncclAllGather), send, recv, count, dtype);
}

ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return pass_on(__func__, {Kind::kBroadcast, send, recv, count, dtype, ncclSum, root}, comm,
                 stream, FUNCOL_REAL(ncclBroadcast), send, recv, count, dtype, root);
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t dtype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return pass_on(__func__, {Kind::kSend, send, nullptr, count, dtype, ncclSum, peer}, comm, stream,
                 FUNCOL_REAL(ncclSend), send, count, dtype, peer);
}

ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t dtype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return pass_on(__func__, {Kind::kRecv, nullptr, recv, count, dtype, ncclSum, peer}, comm, stream,
                 FUNCOL_REAL(ncclRecv), recv, count, dtype, peer);
}

// Indirect functions, for which dlsym gives null where the real library is too old to have them.
AllToAll find_all_to_all() { return find_real("ncclAlltoAll") != nullptr ? all_to_all : nullptr; }
Rooted find_gather() {
  return find_real("ncclGather") != nullptr ? gather_or_scatter<Kind::kGather> : nullptr;
}
Rooted find_scatter() {
  return find_real("ncclScatter") != nullptr ? gather_or_scatter<Kind::kScatter> : nullptr;
}
[[gnu::ifunc("find_all_to_all")]] std::remove_pointer_t<AllToAll> ncclAlltoAll;
[[gnu::ifunc("find_gather")]] std::remove_pointer_t<Rooted> ncclGather;
[[gnu::ifunc("find_scatter")]] std::remove_pointer_t<Rooted> ncclScatter;

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::real_nccl
