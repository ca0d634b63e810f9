// One trial of `funcol stress --faults`: a program, and the fault that hits it.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "funcol/process_group/enums.h"
#include "workload/mesh_spec.h"

namespace funcol::tools::faults {

// With more, sums would not be exact in float32.
inline constexpr int kMaxTrialRanks = 64;
inline constexpr int kMaxCallsInStep = 3;
// In place of a mesh dim.
inline constexpr int kWorld = -1;

enum class Collective {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBroadcast,
  kScatter,
  kPermute,
  kGather,
  kReduce,
  kUnevenAllToAll,
  // These two pass a message to the next rank of a ring.
  kExchange,
  kSendRecv,
  kBarrier,
};

// Its input is a matrix, which it splits and joins by rows.
struct Call {
  Collective collective = Collective::kAllReduce;
  int dim = kWorld;
  DType dtype = DType::kInt32;
  ReduceOp op = ReduceOp::kSum;
  // Also how far a permutation shifts, and what varies the splits of an uneven call.
  int root = 0;
  // For an uneven call, the rows of the smallest piece.
  int64_t rows = 1;
  int64_t columns = 1;
  // Whether the input is the future of the call before.
  bool chained = false;
  // A bit for each rank whose input is borrowed.
  uint64_t borrowers = 0;
  // Fixes the input's values.
  uint64_t salt = 0;
};

// Calls that are all made before any is waited for.
using Step = std::vector<Call>;

enum class FaultKind {
  kNone,
  kKill,
  // A stall that ends before the timeout.
  kPause,
  kStall,
  kMismatch,
};

enum class Moment { kInit, kMeshCreation, kBetweenCalls, kInCall, kInCopy };

// How the victim's call differs from the others'.
enum class Difference { kLength, kShape, kDType, kOp, kRoot, kCollective, kSplits, kMeshDim };

struct Fault {
  FaultKind kind = FaultKind::kNone;
  int victim = 0;
  // What is aimed at. A timer may go off later, and reports count the moment that it hit.
  Moment moment = Moment::kBetweenCalls;
  int step = 0;
  // From the moment's start to the timer.
  absl::Duration delay = {};
  absl::Duration pause = {};
  // For a mismatch: what the victim calls in place of the step's only call.
  Difference difference = Difference::kLength;
  Call odd_call = {};
  bool from_another_line = false;
};

struct Trial {
  MeshSpec mesh = {};
  // The last is a call on the world, which the fault comes before, so that every rank must notice.
  std::vector<Step> steps = {};
  Fault fault = {};
  absl::Duration timeout = {};
  // Ranks that are threads get no signals: the victim leaves its groups, or sleeps.
  bool threads = false;
  bool on_gpus = false;
  // Whether a rank that fails keeps its groups until all have failed, so that its going tells
  // nobody anything.
  bool ranks_linger = false;
  // A rank that is late for a start-up moment, which keeps the victim in it; or -1.
  int straggler = -1;
  // Whether rank 0's first input is damaged.
  bool corrupt = false;

  int ranks() const { return mesh.size(); }
  // In group order.
  std::vector<int> members(int dim, int rank) const;
};

std::string_view name_of(FaultKind kind);
std::string_view name_of(Moment moment);
std::string_view name_of(Difference difference);

// Such as "all_reduce on dp".
std::string describe(const Trial& trial, const Call& call);
// "dp=2,tp=2".
std::string mesh_words(const MeshSpec& mesh);

}  // namespace funcol::tools::faults
