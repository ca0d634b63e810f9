// A program: calls on a mesh, with all that each rank does about them. docs/dev/formats.md gives
// its form in files, which users keep, so the meanings and names here never change.
#pragma once

#include <absl/strings/str_join.h>

#include <array>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "workload/array.h"
#include "workload/call.h"
#include "workload/mesh_spec.h"

namespace funcol::tools {

enum class Fill { kBits, kSparse, kDense, kModerate, kEdges, kZeros, kAddends, kFactors, kLarge };
inline constexpr std::array<std::string_view, 9> kFillNames = {
    "bits", "sparse", "dense", "moderate", "edges", "zeros", "addends", "factors", "large"};

enum class Layout { kContiguous, kOffset, kTransposed, kStepped, kExpanded, kReversed };
inline constexpr std::array<std::string_view, 6> kLayoutNames = {
    "contiguous", "offset", "transposed", "stepped", "expanded", "reversed"};

enum class Storage { kOwned, kTemporary, kBorrowed, kMeta };
inline constexpr std::array<std::string_view, 4> kStorageNames = {"owned", "temporary", "borrowed",
                                                                  "meta"};

enum class Waiting { kWait, kTake, kPoll, kWaitFor, kThen, kNever, kWaitOn };
inline constexpr std::array<std::string_view, 7> kWaitingNames = {
    "wait", "take", "poll", "wait_for", "then", "never", "wait_on"};

// Whether a call on buffers takes its list form, and if so where the pieces lie.
enum class ListForm { kNone, kSplit, kApart };
inline constexpr std::array<std::string_view, 3> kListFormNames = {"none", "split", "apart"};

// A rank's streams are numbered from 0, which is the default stream.
inline constexpr int kStreamCount = 4;

// One of the same rank's results from an earlier step.
struct Link {
  int step = 0;
  int result = 0;

  friend bool operator==(const Link&, const Link&) = default;
};

struct Input {
  // If set, the call is given that result's future, and the other fields mean nothing.
  std::optional<Link> link = {};
  DType dtype = DType::kFloat32;
  Shape shape = {};
  // The values, of stored_shape(). If unset, `fill` makes them from `seed`.
  std::optional<Array> data = {};
  Fill fill = Fill::kBits;
  uint32_t seed = 0;
  Layout layout = Layout::kContiguous;
  // The dim that the layout is about.
  int axis = 0;
  Storage storage = Storage::kOwned;
  // The library, but not the reference, gets this stored element with its lowest bit flipped.
  std::optional<int64_t> corrupt = {};
  // If set, the storage is made as a 1-d tensor of this dtype, and then viewed as `dtype`.
  std::optional<DType> stored_as = {};

  bool has_values() const { return !link && storage != Storage::kMeta; }
  bool has_axis() const { return layout != Layout::kContiguous && layout != Layout::kOffset; }
  // An expanded tensor stores one slice.
  Shape stored_shape() const {
    Shape stored = shape;
    if (layout == Layout::kExpanded) stored[axis] = 1;
    return stored;
  }

  friend bool operator==(const Input&, const Input&) = default;
};

// How a message finds its receive. The sender's part has it, so that no receive lacks a send.
struct Delivery {
  int tag = 0;
  // A rank makes its receives by turn, and those of one turn in the order of their senders.
  int turn = 0;
  bool any_rank = false;
  // If set, the receive has `may_be_shorter` and a buffer of this many elements.
  std::optional<int64_t> room = {};

  friend bool operator==(const Delivery&, const Delivery&) = default;
};

// One rank's part in a step.
struct Part {
  std::vector<Input> inputs = {};
  // all_to_all_single, and list forms that cut their input: the rows for each member, or none for
  // equal parts.
  std::vector<int64_t> splits = {};
  // Point-to-point: the member that each input goes to.
  std::vector<int> peers = {};
  // Whether the call is told the sizes that will arrive.
  bool sizes_given = false;
  bool in_place = false;
  int delay_us = 0;
  Waiting waiting = Waiting::kWait;
  // How many more steps the rank starts before it waits for this step.
  int lag = 0;
  // On a GPU: the stream that writes the inputs and is given to the call, and the stream that uses
  // the results and reuses the inputs.
  int stream = 0;
  int result_stream = 0;
  bool check_first = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
  // Point-to-point: one for each input, or none for plain messages.
  std::vector<Delivery> deliveries = {};
  // send_recv: whether the rank sends first, and then waits for each receive before the next.
  bool one_at_a_time = false;
  bool timeout_from_wait = false;
  ListForm list = ListForm::kNone;
  // Whether the rank's receives name no shape, or its broadcast or scatter has `shape_from_root`.
  bool any_shape = false;

  bool waits() const { return waiting != Waiting::kNever; }

  friend bool operator==(const Part&, const Part&) = default;
};

struct Step {
  Collective call = Collective::kBarrier;
  // Whether the step makes ProcessGroup's call on buffers, in place of the functional call.
  bool buffers = false;
  std::vector<std::string> mesh_dims = {};
  ReduceOp op = ReduceOp::kSum;
  int dim = 0;
  int root = 0;
  bool uneven = false;
  std::vector<int> destinations = {};
  // One for each rank of the world.
  std::vector<Part> parts = {};
  // Whether a reduction goes without `reproducible`. Its values must then make the order moot.
  bool any_order = false;
  // Whether the call is on the world's own group, with no `mesh_dims`. Only fault trials set this,
  // and files cannot.
  bool on_world = false;
  // If not empty, the members make a named_subgroup of the mesh just before the call, and use that.
  std::string subgroup = {};

  friend bool operator==(const Step&, const Step&) = default;
};

struct Program {
  MeshSpec mesh = {};
  std::vector<Step> steps = {};

  friend bool operator==(const Program&, const Program&) = default;
};

// The world ranks of the group in which `rank` makes the step's call, in group order.
inline absl::StatusOr<std::vector<int>> members_of(const MeshSpec& mesh, const Step& step,
                                                   int rank) {
  if (!step.on_world) return mesh.members(rank, step.mesh_dims);
  std::vector<int> all(mesh.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// Such as "step 2 (buffer all_reduce on dp)".
inline std::string describe_step(const Step& step, int index) {
  return detail::text("step ", index, " (", step.buffers ? "buffer " : "",
                      traits_of(step.call).name, " on ",
                      step.on_world ? "the world" : absl::StrJoin(step.mesh_dims, ","),
                      step.subgroup.empty() ? "" : " as ", step.subgroup, ")");
}

}  // namespace funcol::tools
