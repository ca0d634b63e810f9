// Each call's options. They are aggregates that only ever grow at the end, so name the fields:
// {.timeout = absl::Seconds(5)}. The fields that they share:
//   timeout       How long the call may wait for ranks with no progress; the group's if unset.
//   stream        On a GPU, inputs are read after the work already on this stream.
//   check_first   On a GPU, check that the ranks agree before launching. The host always does.
//   same_stream   On a GPU, launch on `stream` itself, for a result that it needs at once. That
//                 costs less, but the call overlaps none of that stream's work. Ranks may differ.
//   reproducible  Reduce in the order of the group's ranks. Shared memory always does.
//   native        On a GPU, reduce with NCCL's arithmetic, which may be faster but drops NaN in min
//                 and max, rounds 16-bit floats at each step, and wraps the sum in an integer avg.
//                 `reproducible` overrides it. Ranks must agree on both, also on the host.
//   premultiplier For a sum of floats or complex numbers: each rank's input is multiplied by its
//                 own factor. The factors may differ, but all ranks give one or none does.
//   shape_from_root  The root tells the other ranks the shape and dtype. Their operands give only
//                 the device and the wrapper, so `Tensor()` will do. Set it on every rank.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "funcol/process_group/device.h"
#include "funcol/process_group/message.h"

namespace funcol {

class Wrapper;

struct AllReduceOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool reproducible = false;
  bool native = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
};

struct ReduceOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool reproducible = false;
  bool native = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
};

struct ReduceScatterOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool reproducible = false;
  // Each rank's length along the dim, the same on all ranks. Equal shares if empty.
  std::vector<int64_t> sizes = {};
  bool native = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
};

struct AllGatherOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // Lets the ranks' lengths along the dim differ; they tell each other. Set it on every rank.
  bool uneven = false;
  // Each rank's length, where known. Giving sizes implies `uneven`, and fixes the result's shape at
  // once.
  std::vector<int64_t> sizes = {};
  bool same_stream = false;
};

struct GatherOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // As in AllGatherOptions.
  bool uneven = false;
  std::vector<int64_t> sizes = {};
  bool same_stream = false;
};

struct AllToAllOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // The shape that each rank will send here, where known, which fixes the result's shapes at once.
  std::vector<std::vector<int64_t>> output_shapes = {};
  bool same_stream = false;
};

struct AllToAllSingleOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // Rows for each rank; equal parts if empty. If one rank gives splits, all must give some.
  std::vector<int64_t> input_splits = {};
  // Rows from each rank, where known, which fixes the result's shape at once.
  std::vector<int64_t> output_splits = {};
  bool same_stream = false;
};

struct ScatterOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // As in ReduceScatterOptions; not for a list. With `shape_from_root`, only the root needs them.
  std::vector<int64_t> sizes = {};
  bool same_stream = false;
  bool shape_from_root = false;
};

struct BroadcastOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool same_stream = false;
  bool shape_from_root = false;
};

struct PermuteOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool same_stream = false;
};

struct BarrierOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
};

struct AllReduceCoalescedOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool reproducible = false;
  bool native = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
};

struct AllGatherCoalescedOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool same_stream = false;
};

struct ReduceScatterCoalescedOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool reproducible = false;
  bool native = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
};

struct SendOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool same_stream = false;
  int tag = 0;
};

struct RecvOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // Where the result is to live.
  Device device = {};
  // The wrapper of the tensor that is sent. The result gets the same wrapper.
  std::shared_ptr<const Wrapper> wrapper = {};
  bool same_stream = false;
  int tag = 0;
  // Filled in, unless it is null.
  std::shared_ptr<Envelope> envelope = {};
};

struct ExchangeOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool same_stream = false;
};

}  // namespace funcol
