// One trial of `funcol stress --faults`: a stress program, and the fault that hits it.
#pragma once

#include <absl/time/time.h>

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "workload/program/plan.h"

namespace funcol::tools::faults {

inline constexpr int kMaxTrialRanks = 64;

// kPause is a stall that ends before the timeout.
enum class FaultKind { kNone, kKill, kPause, kStall, kMismatch, kCut };

constexpr std::string_view name_of(FaultKind kind) {
  return std::array{
      "no fault", "kill", "short stall", "stall", "mismatch", "cut"}[static_cast<int>(kind)];
}

enum class Moment { kInit, kMeshCreation, kBetweenCalls, kInCall, kInCopy };

constexpr std::string_view name_of(Moment moment) {
  return std::array{"in init", "in DeviceMesh::create", "between calls", "in a call",
                    "in a large copy"}[static_cast<int>(moment)];
}

// How the victim's call differs from the other ranks' call.
enum class Difference { kLength, kShape, kDType, kOp, kRoot, kCollective, kSplits, kMeshDim };

constexpr std::string_view name_of(Difference difference) {
  return std::array{"length", "transposed shape", "dtype",       "op",
                    "root",   "collective",       "split sizes", "mesh dim"}[static_cast<int>(
      difference)];
}

struct Fault {
  FaultKind kind = FaultKind::kNone;
  int victim = 0;
  // The moment that is aimed at. A timer may go off later, and reports count the moment it hit.
  Moment moment = Moment::kBetweenCalls;
  // The first step of the round that is aimed at.
  int step = 0;
  // From the moment's start to the timer.
  absl::Duration delay = {};
  absl::Duration pause = {};
  // For a mismatch: the victim plays its part in `odd_step` in place of the program's step.
  Difference difference = Difference::kLength;
  Step odd_step = {};
  bool from_another_line = false;
  // For a cut: the host that the victim's host is cut from. If unset, it is cut from all.
  std::optional<int> far_host = {};
};

struct Trial {
  // The steps come in rounds: a step with a lag, and the steps that it lags behind, are all started
  // before any is waited for, and link only to each other. The last round comes after the fault and
  // is on the world, so that every rank must notice.
  Plan plan;
  Fault fault = {};
  absl::Duration timeout = {};
  // Ranks that are threads get no signals: the victim leaves its groups, or sleeps.
  bool threads = false;
  bool on_gpus = false;
  // Whether a rank that fails keeps its groups until all have failed, so that its departure tells
  // no other rank anything.
  bool ranks_linger = false;
  // A rank that is late for a start-up moment, to keep the victim in that moment; or -1.
  int straggler = -1;
  // Each rank's host, ascending from 0. If empty, the ranks run in the caller's network namespace.
  std::vector<int> hosts = {};
  std::optional<absl::Duration> heartbeat_limit = {};

  int ranks() const { return plan.program().mesh.size(); }
  int host_count() const { return hosts.empty() ? 0 : hosts.back() + 1; }

  // Whether the fault cuts the path between two hosts.
  bool cuts(int host, int other) const {
    if (fault.kind != FaultKind::kCut || host == other) return false;
    const int near = hosts[fault.victim];
    if (host != near && other != near) return false;
    return !fault.far_host || fault.far_host == (host == near ? other : host);
  }
  // Whether the fault cuts just one path, and `host` is at an end of it.
  bool ends_cut_path(int host) const {
    return fault.far_host && (host == fault.far_host || host == hosts[fault.victim]);
  }
};

}  // namespace funcol::tools::faults
