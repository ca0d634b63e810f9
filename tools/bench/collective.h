#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "funcol/future.h"
#include "funcol/process_group/process_group.h"
#include "funcol/tensor.h"

namespace funcol::tools::bench {

enum class Collective {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBroadcast,
  kReduce,
  kGather,
  kScatter,
  kSendRecv,
};

struct Traits {
  std::string_view name;
  bool reduces = false;
  bool rooted = false;
  // Whether that buffer holds `count` elements for each rank, and not just `count`.
  bool input_in_parts = false;
  bool output_in_parts = false;
  bool has_in_place_call = true;
};

const Traits& traits_of(Collective collective);
absl::StatusOr<Collective> parse_collective(std::string_view name);
// "all_reduce, all_gather, ...".
std::string collective_names();

// One line of the table.
struct Trial {
  Collective collective = Collective::kAllReduce;
  int ranks = 1;
  int64_t count = 0;
  DType dtype = DType::kFloat32;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  // Whether a GPU reduces with NCCL's arithmetic, as the option of this name asks.
  bool native = false;

  const Traits& traits() const { return traits_of(collective); }
  int64_t input_count() const { return traits().input_in_parts ? count * ranks : count; }
  int64_t output_count() const { return traits().output_in_parts ? count * ranks : count; }
  // Of the larger of a rank's two buffers.
  int64_t bytes() const;
  bool has_result_on(int rank) const;
  // What turns algorithm bandwidth into bus bandwidth.
  double bus_factor() const;
};

// As in nccl-tests, a part is rounded down to 16 bytes.
int64_t count_for_size(Collective collective, int ranks, DType dtype, int64_t bytes);

// An exchange gives a list of one. Taking that out with `then` would make a stream wait on the
// host.
using ResultFuture = std::variant<Future<Tensor>, Future<std::vector<Tensor>>>;

ResultFuture call_out_of_place(const Trial& trial, const Tensor& input, const ProcessGroup& group,
                               Stream stream);
// Only for a collective that has such a call.
Work call_in_place(const Trial& trial, Buffer input, Buffer output, const ProcessGroup& group,
                   Stream stream);

}  // namespace funcol::tools::bench
