// Calls of the library whose collective and arguments are chosen at run time.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <variant>
#include <vector>

#include "common/device_stream.h"
#include "funcol/collectives.h"
#include "funcol/point_to_point.h"
#include "workload/array.h"
#include "workload/collective.h"

namespace funcol::tools {

// One rank's arguments. Each collective reads only the fields that apply to it.
struct CallArguments {
  ReduceOp op = ReduceOp::kSum;
  bool reproducible = false;
  bool native = false;
  int dim = 0;
  int root = 0;
  bool uneven = false;
  // For permute_tensor, each member's; for point-to-point calls, each input's.
  std::vector<int> destinations = {};
  // Each input's, or none for the tag 0.
  std::vector<int> tags = {};
  // In the order of their sources, on a GPU.
  std::vector<Recv> recvs = {};
  // For a send_recv: whether the sends go first, and each receive is waited for before the next.
  bool one_at_a_time = false;
  // The lengths that arrive from each member, in gathers and all_to_all_single.
  std::vector<int64_t> output_splits = {};
  std::vector<int64_t> input_splits = {};
  std::vector<Shape> output_shapes = {};
  DeviceStream device_stream = {};
  bool check_first = false;
  bool same_stream = false;
  std::optional<double> premultiplier = {};
  std::shared_ptr<const void> owner = {};
  bool timeout_from_wait = false;
  bool shape_from_root = false;
  SourceLocation where = SourceLocation::current();

  int tag_of(size_t input) const { return tags.empty() ? 0 : tags[input]; }

  // `own` with the fields that every call's options have.
  template <class Options>
  Options options(Options own = {}) const {
    own.stream = device_stream.stream;
    own.check_first = check_first;
    if constexpr (requires { own.same_stream; }) own.same_stream = same_stream;
    if constexpr (requires { own.owner; }) own.owner = owner;
    if constexpr (requires { own.timeout_from_wait; }) own.timeout_from_wait = timeout_from_wait;
    if constexpr (requires { own.shape_from_root; }) own.shape_from_root = shape_from_root;
    return own;
  }

  template <class Options>
  Options reduce_options() const {
    return options(
        Options{.reproducible = reproducible, .native = native, .premultiplier = premultiplier});
  }
};

using Tensors = std::vector<Tensor>;
// A call under way, whatever its type.
using Pending = std::variant<Future<Tensor>, Future<Tensors>, Future<void>>;

// The futures of a send_recv's messages. The step's own future keeps only their first error.
struct MessageFutures {
  std::vector<Future<void>> sent;
  std::vector<Future<Tensor>> received;
};

// Any functional call. `inputs` has as many operands as the collective's Arity says. A send_recv
// also fills `messages`, if that is given.
Pending start_call(Collective call, const CallArguments& arguments, std::vector<Operand> inputs,
                   const ProcessGroup& group, MessageFutures* messages = nullptr);
// For a collective of Arity::kOne.
Pending start_tensor_call(Collective call, const CallArguments& arguments, Operand input,
                          const ProcessGroup& group);
// For a collective that takes a list.
Pending start_list_call(Collective call, const CallArguments& arguments, OperandList inputs,
                        const ProcessGroup& group);

// ProcessGroup's call, for a collective of Arity::kOne that has kOnBuffers.
Work start_buffer_call(Collective call, const CallArguments& arguments, ConstBuffer input,
                       Buffer output, const ProcessGroup& group);
// For a collective that has_list_form. A side that is no list has one buffer.
Work start_buffer_list_call(Collective call, const CallArguments& arguments,
                            const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs,
                            const ProcessGroup& group);

// A future's outcome as a list, whatever its type.
absl::StatusOr<Tensors> as_list(absl::StatusOr<Tensor> outcome);
absl::StatusOr<Tensors> as_list(const absl::Status& outcome);
inline absl::StatusOr<Tensors> as_list(absl::StatusOr<Tensors> outcome) { return outcome; }

absl::StatusOr<Tensors> wait_for_results(const Pending& pending);

// Makes a rank's sends and receives one at a time, in the order of their senders. All ranks then
// follow one order, which cannot deadlock even where each transfer waits for the previous transfer.
// `receive` takes an index into `arguments.recvs`, and returns the future or the Work.
template <class SendAll, class Receive>
void in_sender_order(int own_rank, const CallArguments& arguments, SendAll send_all,
                     Receive receive) {
  const std::vector<Recv>& recvs = arguments.recvs;
  size_t next = 0;
  while (!arguments.one_at_a_time && next < recvs.size() && recvs[next].source < own_rank) {
    (void)receive(next++);
  }
  send_all();
  while (next < recvs.size()) {
    const auto received = receive(next++);
    // The step's own wait reports an error.
    if (arguments.one_at_a_time) received.wait().IgnoreError();
  }
}

}  // namespace funcol::tools
