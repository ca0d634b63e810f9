// What the files that implement NCCL's calls share.
#pragma once

#include <nccl.h>

#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "device_memory.h"
#include "driver.h"

namespace funcol::simulator {

enum class Kind {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kAllGather,
  kBroadcast,
  kAllToAll,
  kGather,
  kScatter,
  kSend,
  kRecv,
  kSplit,
};

// One rank's arguments.
struct Call {
  bool is_message() const { return kind == Kind::kSend || kind == Kind::kRecv; }
  bool reduces() const { return kind <= Kind::kReduceScatter; }

  Kind kind;
  const void* send = nullptr;
  void* recv = nullptr;
  size_t count = 0;
  ncclDataType_t dtype = ncclUint8;
  ncclRedOp_t op = ncclSum;
  // The root, or the peer.
  int root = 0;
  // The simulator fills in the fields below.
  std::string_view name = {};
  size_t share_bytes = 0;
  // Each span is empty if the call gives this rank no such buffer.
  Span input = {};
  Span output = {};
  bool captured = false;
  int color = 0;
  int key = 0;
};

using Bytes = std::vector<unsigned char>;
struct Clique;

// One operation: the calls of all ranks that match each other. Each rank has a seat; for a message,
// only the sender and the receiver do.
struct Round {
  struct Seat {
    int rank = 0;
    std::optional<Call> call = {};
    std::weak_ptr<Op> launch = {};
    // The rank's kernel has reached the call, and has read `input`.
    bool arrived = false;
    Bytes input = {};
  };

  std::vector<Seat> seats;
  // The round's sequence number on its channel.
  uint64_t position = 0;
  // The ranks' calls differ, so the round never finishes.
  bool broken = false;
  bool waits_for_all = true;
  Bytes reduced;
  // For a split: the new communicators, by color.
  std::map<int, std::shared_ptr<Clique>> children;
};

// A message's sender and receiver. Collectives use negative values.
using Channel = std::pair<int, int>;

// All ranks of one communicator.
struct Clique {
  struct Member {
    // -1 until the rank has called init.
    int device = -1;
    bool joined = false;
    bool finalized = false;
  };

  std::vector<Member> members;
  // Some rank has aborted, so calls may go unmatched.
  bool disrupted = false;
  // Orders this communicator among the others in a group, alike on every rank.
  std::pair<uint64_t, uint64_t> launch_order = {random_below(1 << 30), new_id()};
  // The rounds that some rank has yet to join, by channel and position.
  std::map<std::pair<Channel, uint64_t>, std::shared_ptr<Round>> rounds;
  // For each kind of collective and each channel, the ranks that have asked to connect.
  std::map<std::pair<Kind, Channel>, std::vector<int>> connections;
  // By rank: the directions of its first connection with the rank half way round the ring.
  std::map<int, std::set<Channel>> first_handshakes;
};

struct Job;

// Reaches a communicator's other ranks when each rank is a process with its own copy of the rounds.
class RemoteRanks {
 public:
  virtual ~RemoteRanks() = default;
  // Tells the round's other ranks that this seat's kernel has arrived, and sends its input.
  virtual void announce(const Round& round, const Round::Seat& seat) = 0;
  // Whether every announcement would reach the other ranks even if this process ended now.
  virtual bool flushed() const = 0;
};

struct Communicator {
  int size() const { return static_cast<int>(clique->members.size()); }

  std::shared_ptr<Clique> clique;
  int rank = 0;
  int device = 0;
  bool blocking = true;
  bool initialized = false;
  ncclResult_t error = ncclSuccess;
  // Makes kernels quit and blocked calls give up.
  bool aborted = false;
  // The thread that is inside a call or group on this communicator, or 0.
  uint64_t user = 0;
  int graphs = 0;
  OpPtr last_launch;
  // Calls made so far, by channel and seat.
  std::map<std::pair<Channel, int>, uint64_t> positions;
  // The group in progress, in non-blocking mode.
  std::shared_ptr<Job> job;
  // Null where all ranks share this process.
  std::shared_ptr<RemoteRanks> remote;
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

// nccl_arithmetic.cc

size_t element_bytes(ncclDataType_t dtype);
Bytes reduce(const std::vector<const Bytes*>& terms, ncclDataType_t dtype, ncclRedOp_t op);

// nccl_buffers.cc

// Fills in the call's spans, and refuses buffers that NCCL could not use.
void locate_buffers(Call& call, const Communicator& communicator);

// nccl_rounds.cc

Channel channel_of(const Call& call, int rank);
// Adds the call to its round, and compares it with the peers' calls. Returns the round and the
// seat.
std::pair<std::shared_ptr<Round>, int> take_seat(Communicator& communicator, const Call& call);
// Seats a call that a rank in another process has announced.
void arrive_from_remote(Communicator& communicator, int rank, uint64_t position, const Call& call,
                        Bytes input);
// Checks that no peer is waiting for a rank that will make no more calls.
void check_nothing_awaits(const Communicator& communicator);
// One kernel that does all of the calls.
Work launch_work(const CommunicatorPtr& communicator, const std::vector<Call>& calls);

// nccl_groups.cc

// What a call leaves for the outermost group's end: a wait, and then an action.
struct Step {
  enum class Type { kConnect, kLaunch, kFinalize, kEnd };

  Type type;
  CommunicatorPtr communicator;
  std::function<bool()> ready;
  std::function<void(Awaited&)> list_awaited;
  std::function<void()> finish;
  // Runs in place of `finish` if an abort comes first.
  std::function<void()> give_up = [] {};
};

struct GroupedCall {
  CommunicatorPtr communicator;
  StreamPtr stream;
  Call call;
};

// A thread's NCCL group. A call outside ncclGroupStart gets an implicit group.
struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<GroupedCall> calls;
  std::vector<Step> steps;
  std::vector<CommunicatorPtr> claimed;
  // The communicators to free when the group ends.
  std::vector<ncclComm_t> aborted;
};

Group& this_group();
int group_depth();
void discard_open_groups();
// Keeps other threads off the communicator until the outermost group ends.
void claim(const CommunicatorPtr& communicator);
ncclResult_t grouped_call(const char* name, const std::function<void()>& body);
// Lets the communicator's non-blocking job finish, if it is ready.
void poll_job(Communicator& communicator);
void cancel_job(Communicator& communicator);

// nccl_calls.cc

ncclResult_t communicate(const char* name, const Call& call, ncclComm_t handle, CUstream stream);
// One launch for each communicator.
std::vector<Step> launch_steps(const std::vector<GroupedCall>& calls);

// nccl_communicators.cc

// Claims the communicator, or refuses the call if the communicator cannot take new calls.
CommunicatorPtr usable_communicator(ncclComm_t handle);
// Ends the call with an error that NCCL defines, which is therefore no violation.
[[noreturn]] void fail(ncclResult_t result, const std::string& why);
void free_aborted(ncclComm_t handle);
void fail_communicators(int device, ncclResult_t result);
void discard_leaked_communicators();

// nccl_release.cc

int nccl_version();

}  // namespace funcol::simulator
