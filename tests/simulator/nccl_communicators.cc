// A communicator's life, from its unique id to its destruction.
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <set>
#include <utility>

#include "communicator.h"

namespace funcol::simulator {
namespace {

constexpr unsigned kConfigMagic = 0xcafebeef;

struct Communicators {
  Handles<ncclComm_t, Communicator> handles;
  // Communicators that some rank has yet to join, by unique id.
  std::map<std::string, std::shared_ptr<Clique>> forming;
  std::string last_error;
};

Communicators& communicators() { return forever<Communicators>(); }

CommunicatorPtr communicator_of(ncclComm_t handle) {
  CommunicatorPtr communicator = communicators().handles.at(handle, Rule::kThreads, "communicator");
  inject_failure(communicator->device);
  return communicator;
}

Clique::Member& member_of(const Communicator& communicator) {
  return communicator.clique->members[communicator.rank];
}

bool is_blocking(const ncclConfig_t* config, bool inherited) {
  if (config != nullptr && (config->magic != kConfigMagic ||
                            config->size < offsetof(ncclConfig_t, blocking) + sizeof(int))) {
    refuse(Rule::kVersion, "the config's size or magic is wrong", ncclInvalidArgument);
  }
  const bool configured = config == nullptr ? inherited : config->blocking != 0;
  return setting("NCCL_COMM_BLOCKING", configured && !machine().modes.non_blocking) != 0;
}

CommunicatorPtr create(std::shared_ptr<Clique> clique, int rank, bool blocking, ncclComm_t* out) {
  auto communicator = std::make_shared<Communicator>();
  communicator->device = clique->members[rank].device;
  communicator->clique = std::move(clique);
  communicator->rank = rank;
  communicator->blocking = blocking;
  ++device_at(communicator->device).counters.live_communicators;
  // Another thread may be watching for the handle, to abort an init that hangs.
  std::atomic_ref(*out).store(communicators().handles.add(communicator));
  return communicator;
}

bool all_joined(const Clique& clique) {
  return std::ranges::all_of(clique.members, &Clique::Member::joined);
}

std::shared_ptr<Clique> join(const ncclUniqueId& unique_id, int ranks, int rank, int device) {
  const auto found = communicators().forming.find({unique_id.internal, sizeof(unique_id)});
  if (found == communicators().forming.end()) {
    refuse(Rule::kLifeCycle, "the unique id has been used, or was not made in this process");
  }
  std::shared_ptr<Clique> clique = found->second;
  if (clique->members.empty()) clique->members.resize(ranks);
  if (std::ssize(clique->members) != ranks || clique->members[rank].device >= 0) {
    refuse(Rule::kLifeCycle, "ranks disagree on their number, or two claim the same rank");
  }
  clique->members[rank] = {device, !device_at(device).silent};
  if (all_joined(*clique)) communicators().forming.erase(found);
  return clique;
}

void finish_init(Communicator& communicator) {
  std::set<int> devices;
  for (const Clique::Member& member : communicator.clique->members) {
    if (!devices.insert(member.device).second) fail(ncclInvalidUsage, "two ranks share a device");
  }
  communicator.initialized = true;
}

void init(ncclComm_t* out, int ranks, const ncclUniqueId& id, int rank,
          const ncclConfig_t* config) {
  std::atomic_ref(*out).store(nullptr);
  const int device = current_device();
  admit(device);
  const bool blocking = is_blocking(config, true);
  if (rank < 0 || rank >= ranks) fail(ncclInvalidArgument, text("no rank ", rank, " of ", ranks));
  const CommunicatorPtr communicator = create(join(id, ranks, rank, device), rank, blocking, out);
  claim(communicator);
  this_group().steps.push_back({Step::Type::kConnect, communicator,
                                [communicator] { return all_joined(*communicator->clique); },
                                [](Awaited&) {}, [communicator] { finish_init(*communicator); }});
}

void finish_split(const Communicator& parent, Round& round, bool blocking, ncclComm_t* out) {
  const int color = round.seats[parent.rank].call->color;
  if (color == NCCL_SPLIT_NOCOLOR) return;
  std::set<std::pair<int, int>> keys_and_ranks;
  for (const Round::Seat& seat : round.seats) {
    if (seat.call->color == color) keys_and_ranks.emplace(seat.call->key, seat.rank);
  }
  std::vector<Clique::Member> members;
  int rank = 0;
  for (const auto& [key, parent_rank] : keys_and_ranks) {
    if (parent_rank == parent.rank) rank = static_cast<int>(members.size());
    members.push_back({parent.clique->members[parent_rank].device, true});
  }
  std::shared_ptr<Clique>& child = round.children[color];
  if (!child) {
    child = std::make_shared<Clique>();
    child->members = std::move(members);
  }
  create(child, rank, blocking, out)->initialized = true;
}

// NCCL returns a child even from a failed split, and the child has to be aborted.
void fail_split(const Communicator& parent, int color, ncclComm_t* out) {
  if (color == NCCL_SPLIT_NOCOLOR) {
    return violation(Rule::kLifeCycle, "a split with no color has failed, which crashes NCCL");
  }
  const auto alone = std::make_shared<Clique>();
  alone->members = {{parent.device, true}};
  create(alone, 0, parent.blocking, out);
}

void split(ncclComm_t handle, int color, int key, ncclComm_t* out, const ncclConfig_t* config) {
  *out = nullptr;
  const CommunicatorPtr parent = usable_communicator(handle);
  ++device_at(parent->device).counters.splits;
  const bool blocking = is_blocking(config, parent->blocking);
  if (color < NCCL_SPLIT_NOCOLOR) fail(ncclInvalidArgument, "the color is negative");
  if (parent->last_launch && !host_clock().covers(parent->last_launch->moment)) {
    refuse(Rule::kLifeCycle, "the host has not seen the parent's work finish");
  }
  const Call call{.kind = Kind::kSplit, .name = this_thread().call, .color = color, .key = key};
  const std::shared_ptr<Round> round = take_seat(*parent, call).first;
  round->seats[parent->rank].arrived = !device_at(parent->device).silent;
  const auto ready = [round] {
    return !round->broken && std::ranges::all_of(round->seats, &Round::Seat::arrived);
  };
  const auto list_awaited = [round, parent](Awaited& awaited) {
    for (const Round::Seat& seat : round->seats) {
      if (!seat.call) awaited.hosts.push_back(parent->clique->members[seat.rank].device);
    }
  };
  this_group().steps.push_back({Step::Type::kConnect, parent, ready, list_awaited,
                                [=] { finish_split(*parent, *round, blocking, out); },
                                [=] { fail_split(*parent, color, out); }});
}

// Waits for the communicator's kernels and graphs, and for `others`.
void add_drain_step(Step::Type type, const CommunicatorPtr& communicator,
                    const std::vector<OpPtr>& others = {}) {
  const auto ops = [=] {
    std::vector<OpPtr> all = others;
    if (communicator->last_launch) all.push_back(communicator->last_launch);
    return all;
  };
  const auto held = [=] { return communicator->graphs > 0; };
  const auto ready = [=] { return !held() && std::ranges::all_of(ops(), &Op::done); };
  const auto list_awaited = [=](Awaited& awaited) {
    for (const OpPtr& op : ops()) awaited.add(op);
    if (held()) awaited.hosts.push_back(communicator->device);
    awaited.abort |= communicator->aborted;
  };
  const auto finish = [=] {
    for (const OpPtr& op : ops()) host_clock().include(op->clock);
    if (type == Step::Type::kEnd) --device_at(communicator->device).counters.live_communicators;
  };
  this_group().steps.push_back({type, communicator, ready, list_awaited, finish});
}

void mark_finalized(const Communicator& communicator) {
  if (!member_of(communicator).finalized) check_nothing_awaits(communicator);
  member_of(communicator).finalized = true;
}

void finalize(ncclComm_t handle) {
  const CommunicatorPtr communicator = usable_communicator(handle);
  mark_finalized(*communicator);
  add_drain_step(Step::Type::kFinalize, communicator);
}

void destroy(ncclComm_t handle) {
  if (handle == nullptr) return;
  const CommunicatorPtr communicator = communicator_of(handle);
  claim(communicator);
  if (communicator->job || communicator->error != ncclSuccess || !communicator->initialized) {
    refuse(Rule::kLifeCycle, "the communicator is in progress or has failed, so must be aborted");
  }
  mark_finalized(*communicator);
  communicators().handles.live.erase(handle);
  add_drain_step(Step::Type::kEnd, communicator);
}

void stop(Communicator& communicator) {
  communicator.aborted = true;
  communicator.clique->disrupted = true;
  cancel_job(communicator);
  note_change();
}

void abort_communicator(ncclComm_t handle) {
  if (handle == nullptr) return;
  const CommunicatorPtr communicator = communicator_of(handle);
  // Inside a group an abort only raises a flag, so a blocked thread has until the group's end to
  // leave.
  if (this_group().depth == 1 || !communicator->blocking) claim(communicator);
  if (communicator->aborted) refuse(Rule::kThreads, "the communicator was already aborted");
  ++device_at(communicator->device).counters.aborts;
  stop(*communicator);
  this_group().aborted.push_back(handle);
  std::vector<OpPtr> others;
  if (machine().modes.one_kernel_per_device) others = unfinished_work(communicator->device);
  add_drain_step(Step::Type::kEnd, communicator, others);
}

ncclResult_t poll_state(ncclComm_t handle) {
  const CommunicatorPtr communicator = communicator_of(handle);
  const bool shared = communicator->user != 0 && communicator->user != this_thread().id;
  if (shared && !communicator->blocking) {
    refuse(Rule::kThreads, "another thread is using the non-blocking communicator");
  }
  poll_job(*communicator);
  const bool in_progress = communicator->job && communicator->error == ncclSuccess;
  return in_progress ? ncclInProgress : communicator->error;
}

}  // namespace

void fail(ncclResult_t result, const std::string& why) {
  communicators().last_error = text(this_thread().call, ": ", why);
  throw Refusal{result};
}

CommunicatorPtr usable_communicator(ncclComm_t handle) {
  CommunicatorPtr communicator = communicators().handles.at(handle, Rule::kThreads, "communicator");
  claim(communicator);
  admit(communicator->device);
  if (communicator->aborted) fail(ncclInternalError, "the communicator was aborted");
  if (communicator->error != ncclSuccess) throw Refusal{communicator->error};
  if (communicator->job) {
    refuse(Rule::kInProgress, "the last call is still in progress", ncclInvalidArgument);
  }
  if (!communicator->initialized) refuse(Rule::kLifeCycle, "the communicator's init has failed");
  if (member_of(*communicator).finalized) refuse(Rule::kLifeCycle, "it was already finalized");
  return communicator;
}

void free_aborted(ncclComm_t handle) {
  auto node = communicators().handles.live.extract(handle);
  // A reset has already freed the communicator.
  if (!node) return;
  const uint64_t user = node.mapped()->user;
  if (user != 0 && user != this_thread().id) {
    violation(Rule::kThreads, "another thread is still using a communicator that the group aborts");
  }
}

void fail_communicators(int device, ncclResult_t result) {
  for (const auto& entry : communicators().handles.live) {
    if (entry.second->device == device) entry.second->error = result;
  }
}

void discard_leaked_communicators() {
  for (const auto& entry : std::exchange(communicators().handles.live, {})) {
    Communicator& leaked = *entry.second;
    if (machine().exiting && (leaked.aborted || member_of(leaked).finalized)) continue;
    violation(Rule::kLifeCycle, text("rank ", leaked.rank, " of ", leaked.size(), " on device ",
                                     leaked.device, " leaked its communicator"));
    stop(leaked);
    --device_at(leaked.device).counters.live_communicators;
  }
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array kNames = {"success",           "a CUDA error",     "a system error",
                                        "an internal error", "invalid argument", "invalid usage",
                                        "a remote error",    "work in progress"};
  return static_cast<size_t>(result) < kNames.size() ? kNames[result] : "an unknown result";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::array<char, 256> copy;
  const std::lock_guard lock(machine().mutex);
  std::snprintf(copy.data(), copy.size(), "%s", communicators().last_error.c_str());
  return copy.data();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return static_cast<ncclResult_t>(enter(__func__, [&] {
    inject_failure(this_thread().device);
    // The unique part goes last, so that an id that is cut short or treated as a C string is
    // detected.
    const std::array<uint64_t, 2> name = {static_cast<uint64_t>(getpid()), new_id()};
    *id = {};
    std::memcpy(id->internal + sizeof(*id) - sizeof(name), name.data(), sizeof(name));
    communicators().forming[{id->internal, sizeof(*id)}] = std::make_shared<Clique>();
  }));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return grouped_call(__func__, [&] { init(comm, ranks, id, rank, config); });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  const ncclResult_t result =
      grouped_call(__func__, [&] { split(comm, color, key, child, config); });
  // Only the parent's state shows that a split is in progress.
  return result == ncclInProgress ? ncclSuccess : result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return static_cast<ncclResult_t>(enter(__func__, [&] { *state = poll_state(comm); }));
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return grouped_call(__func__, [&] { finalize(comm); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return grouped_call(__func__, [&] { destroy(comm); });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return grouped_call(__func__, [&] { abort_communicator(comm); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
