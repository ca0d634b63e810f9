// NCCL's calls that make and end communicators. Each forwards to the real library.
#include "communicators.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <list>
#include <map>
#include <span>
#include <utility>

#include "base/hash.h"
#include "remote_ranks.h"

namespace funcol::real_nccl {
namespace {

using simulator::device_at;
using simulator::machine;
using Clock = std::chrono::steady_clock;

// A split whose result NCCL has yet to write.
struct PendingChild {
  ncclComm_t* handle;
  uint64_t key;
};

struct Entry {
  simulator::CommunicatorPtr communicator;
  // The same on all of the communicator's ranks, and unique among communicators.
  uint64_t key;
  std::function<void()> disconnect;
  uint64_t splits = 0;
  std::optional<PendingChild> child = {};
};

using Entries = std::map<ncclComm_t, Entry>;

Entries& entries() { return simulator::forever<Entries>(); }

struct OpenGroup {
  int depth = 0;
  // The communicators that are freed when the group ends.
  std::vector<ncclComm_t> ending;
};

OpenGroup& open_group() {
  thread_local OpenGroup group;
  return group;
}

// Counts the call, and lets a test block or fail it.
ncclResult_t admit_call(const char* name, ncclComm_t handle = nullptr) {
  return static_cast<ncclResult_t>(simulator::enter(name, [&] {
    const auto found = entries().find(handle);
    simulator::inject_failure(found != entries().end() ? found->second.communicator->device
                                                       : simulator::this_thread().device);
  }));
}

// NCCL uses sockets between ranks with different host ids. The variable is set only at first use,
// so that a process that merely loads the library, as a launcher may, does not pass its id on to
// its ranks.
void pose_as_a_host() {
  [[maybe_unused]] static const int posing =
      setenv("NCCL_HOSTID", simulator::text("funcol-", getpid()).c_str(), /*replace=*/0);
}

void add_entry(ncclComm_t handle, uint64_t key, int rank, int size, int device) {
  const std::lock_guard lock(machine().mutex);
  const auto communicator = std::make_shared<simulator::Communicator>();
  communicator->clique = std::make_shared<simulator::Clique>();
  communicator->clique->members.resize(size, {.device = device});
  communicator->rank = rank;
  communicator->device = device;
  ++device_at(device).counters.live_communicators;
  // A split that failed early has no ranks.
  entries()[handle] = {communicator, key,
                       size > 1 ? connect_remote_ranks(communicator, key) : [] {}};
}

// Takes note of the parent's newest child, if NCCL has written it by now.
void look_for_child(ncclComm_t parent) {
  std::unique_lock lock(machine().mutex);
  const auto found = entries().find(parent);
  if (found == entries().end() || !found->second.child) return;
  const auto [place, key] = *found->second.child;
  ncclComm_t child = std::atomic_ref(*place).load();
  if (child == nullptr) return;
  found->second.child.reset();
  const int device = found->second.communicator->device;
  lock.unlock();
  int rank = 0;
  int size = 0;
  FUNCOL_REAL(ncclCommUserRank)(child, &rank);
  FUNCOL_REAL(ncclCommCount)(child, &size);
  add_entry(child, key, rank, size, device);
}

// The start time of each abort that is still freeing its communicators.
std::list<Clock::time_point>& aborts() {
  return simulator::forever<std::list<Clock::time_point>>();
}

// Runs a real call that frees `handles`, or that finalizes a communicator.
template <class RealCall>
ncclResult_t tear_down(const std::vector<ncclComm_t>& handles, const RealCall& call) {
  std::vector<Entry> ending;
  std::unique_lock lock(machine().mutex);
  // Remove the entries first, since NCCL may give a freed address to a new communicator.
  for (ncclComm_t handle : handles) {
    if (auto node = entries().extract(handle)) ending.push_back(std::move(node.mapped()));
  }
  const bool aborting = !ending.empty() && ending.front().communicator->aborted;
  const auto abort = aborting ? aborts().insert(aborts().end(), Clock::now()) : aborts().end();
  machine().teardowns += aborting ? 0 : 1;
  lock.unlock();
  const ncclResult_t result = call();
  lock.lock();
  machine().teardowns -= aborting ? 0 : 1;
  if (aborting) aborts().erase(abort);
  for (const Entry& entry : ending) {
    entry.disconnect();
    --device_at(entry.communicator->device).counters.live_communicators;
  }
  return result;
}

// From NCCL 2.32, an abort waits for a stopped rank on its host and cannot be interrupted. A
// process may exit during such an abort, but only after waiting for a while.
void check_aborts_at_exit() {
  if (!aborts().empty() && Clock::now() - aborts().back() < std::chrono::seconds(5)) {
    simulator::violation(simulator::Rule::kLifeCycle, "a thread is inside ncclCommAbort");
  }
}

ncclResult_t end_communicator(ncclComm_t handle, ncclResult_t (*real)(ncclComm_t)) {
  if (open_group().depth == 0) return tear_down({handle}, [&] { return real(handle); });
  open_group().ending.push_back(handle);
  const ncclResult_t result = real(handle);
  look_for_child(handle);
  return result;
}

// Stands for the flag that makes NCCL's kernels quit.
void stop_kernels(ncclComm_t handle) {
  const std::lock_guard lock(machine().mutex);
  const auto found = entries().find(handle);
  if (found == entries().end()) return;
  simulator::Communicator& communicator = *found->second.communicator;
  communicator.aborted = true;
  ++device_at(communicator.device).counters.aborts;
  simulator::note_change();
}

}  // namespace

simulator::CommunicatorPtr communicator_of(ncclComm_t handle) {
  const auto found = entries().find(handle);
  if (found == entries().end()) {
    simulator::refuse(simulator::Rule::kThreads, "the communicator was destroyed, or never made");
  }
  return found->second.communicator;
}

#define FUNCOL_ADMIT(...)                                                           \
  if (const ncclResult_t refused = admit_call(__func__ __VA_OPT__(, ) __VA_ARGS__); \
      refused != ncclSuccess)                                                       \
  return refused

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

// An indirect function, for which dlsym gives the real library's own. funcol takes NCCL's path from
// that address, so `funcol doctor` names the real library and not this harness.
decltype(&ncclGetVersion) find_get_version() { return FUNCOL_REAL(ncclGetVersion); }
[[gnu::ifunc("find_get_version")]] ncclResult_t ncclGetVersion(int* version);

const char* ncclGetErrorString(ncclResult_t result) {
  return FUNCOL_REAL(ncclGetErrorString)(result);
}

const char* ncclGetLastError(ncclComm_t comm) { return FUNCOL_REAL(ncclGetLastError)(comm); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  FUNCOL_ADMIT();
  pose_as_a_host();
  return FUNCOL_REAL(ncclGetUniqueId)(id);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  FUNCOL_ADMIT();
  pose_as_a_host();
  const ncclResult_t result = FUNCOL_REAL(ncclCommInitRankConfig)(comm, ranks, id, rank, config);
  if (*comm != nullptr) {
    add_entry(*comm, detail::Hash().add_all(std::span(id.internal)).value(), rank, ranks,
              simulator::this_thread().device);
  }
  return result;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  FUNCOL_ADMIT(comm);
  const ncclResult_t result = FUNCOL_REAL(ncclCommSplit)(comm, color, key, child, config);
  {
    const std::lock_guard lock(machine().mutex);
    Entry& parent = entries().at(comm);
    ++device_at(parent.communicator->device).counters.splits;
    const uint64_t child_key = detail::Hash(parent.key).add(parent.splits++).add(color).value();
    if (color != NCCL_SPLIT_NOCOLOR) parent.child = {child, child_key};
  }
  look_for_child(comm);
  return result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  FUNCOL_ADMIT(comm);
  const ncclResult_t result = FUNCOL_REAL(ncclCommGetAsyncError)(comm, state);
  look_for_child(comm);
  return result;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  FUNCOL_ADMIT(comm);
  return tear_down({}, [&] { return FUNCOL_REAL(ncclCommFinalize)(comm); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  FUNCOL_ADMIT(comm);
  return end_communicator(comm, FUNCOL_REAL(ncclCommDestroy));
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  FUNCOL_ADMIT(comm);
  stop_kernels(comm);
  return end_communicator(comm, FUNCOL_REAL(ncclCommAbort));
}

ncclResult_t ncclGroupStart() {
  FUNCOL_ADMIT();
  ++open_group().depth;
  return FUNCOL_REAL(ncclGroupStart)();
}

ncclResult_t ncclGroupEnd() {
  const auto real = FUNCOL_REAL(ncclGroupEnd);
  if (--open_group().depth == 0 && !open_group().ending.empty()) {
    return tear_down(std::exchange(open_group().ending, {}), real);
  }
  const ncclResult_t result = real();
  if (result != ncclSuccess && result != ncclInProgress) forget_unlaunched_calls();
  return result;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::real_nccl

// Hooks that the simulator's Control needs. NCCL keeps its own groups and errors, and a program may
// exit with communicators alive, so tests watch `live_communicators` for leaks.
namespace funcol::simulator {

int group_depth() { return real_nccl::open_group().depth; }
void discard_open_groups() {}
void discard_leaked_communicators() {
  if (machine().exiting) real_nccl::check_aborts_at_exit();
}
void fail_communicators(int /*device*/, ncclResult_t /*result*/) {
  real_nccl::give_up("an error cannot be planted in the real library");
}

}  // namespace funcol::simulator
