#include "bench/collective.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/status.h"
#include "funcol/collectives.h"
#include "funcol/point_to_point.h"

namespace funcol::tools::bench {
namespace {

constexpr int64_t kPartAlignment = 16;

// In the order of Collective.
constexpr std::array<Traits, 9> kTraits = {{
    {.name = "all_reduce", .reduces = true},
    {.name = "all_gather", .output_in_parts = true},
    {.name = "reduce_scatter", .reduces = true, .input_in_parts = true},
    {.name = "all_to_all",
     .input_in_parts = true,
     .output_in_parts = true,
     .has_in_place_call = false},
    {.name = "broadcast", .rooted = true},
    {.name = "reduce", .reduces = true, .rooted = true},
    {.name = "gather", .rooted = true, .output_in_parts = true},
    {.name = "scatter", .rooted = true, .input_in_parts = true},
    {.name = "sendrecv", .has_in_place_call = false},
}};

bool has_parts(const Traits& traits) { return traits.input_in_parts || traits.output_in_parts; }

ResultFuture pass_along_ring(const Trial& trial, const Tensor& input, const ProcessGroup& group,
                             Stream stream) {
  const int next = (group.rank() + 1) % trial.ranks;
  const int previous = (group.rank() + trial.ranks - 1) % trial.ranks;
  return exchange({{input, next}}, {{{trial.count}, trial.dtype, previous, input.device()}}, group,
                  {.stream = stream});
}

}  // namespace

const Traits& traits_of(Collective collective) { return kTraits[static_cast<size_t>(collective)]; }

absl::StatusOr<Collective> parse_collective(std::string_view name) {
  if (name == "alltoall") return Collective::kAllToAll;
  for (size_t index = 0; index < kTraits.size(); ++index) {
    if (kTraits[index].name == name) return static_cast<Collective>(index);
  }
  return detail::invalid("unknown collective \"", name, "\"; the names are ", collective_names());
}

std::string collective_names() {
  std::string names;
  for (const Traits& traits : kTraits) names.append(names.empty() ? "" : ", ").append(traits.name);
  return names;
}

int64_t Trial::bytes() const {
  return std::max(input_count(), output_count()) * element_size(dtype);
}

bool Trial::has_result_on(int rank) const {
  return rank == root || (collective != Collective::kReduce && collective != Collective::kGather);
}

double Trial::bus_factor() const {
  const double remote_share = static_cast<double>(ranks - 1) / ranks;
  if (collective == Collective::kAllReduce) return 2 * remote_share;
  return has_parts(traits()) ? remote_share : 1;
}

int64_t count_for_size(Collective collective, int ranks, DType dtype, int64_t bytes) {
  if (has_parts(traits_of(collective))) bytes = bytes / ranks / kPartAlignment * kPartAlignment;
  return bytes / element_size(dtype);
}

ResultFuture call_out_of_place(const Trial& trial, const Tensor& input, const ProcessGroup& group,
                               Stream stream) {
  switch (trial.collective) {
    case Collective::kAllReduce:
      return all_reduce(input, trial.op, group, {.stream = stream, .native = trial.native});
    case Collective::kAllGather:
      return all_gather_tensor(input, /*dim=*/0, group, {.stream = stream});
    case Collective::kReduceScatter:
      return reduce_scatter_tensor(input, trial.op, /*dim=*/0, group,
                                   {.stream = stream, .native = trial.native});
    case Collective::kAllToAll:
      return all_to_all_single(input, group, {.stream = stream});
    case Collective::kBroadcast:
      return broadcast(input, trial.root, group, {.stream = stream});
    case Collective::kReduce:
      return reduce(input, trial.op, trial.root, group, {.stream = stream, .native = trial.native});
    case Collective::kGather:
      return gather(input, /*dim=*/0, trial.root, group, {.stream = stream});
    case Collective::kScatter:
      return scatter(input, /*dim=*/0, trial.root, group, {.stream = stream});
    case Collective::kSendRecv:
      return pass_along_ring(trial, input, group, stream);
  }
  return {};
}

Work call_in_place(const Trial& trial, Buffer input, Buffer output, const ProcessGroup& group,
                   Stream stream) {
  switch (trial.collective) {
    case Collective::kAllReduce:
      return group.all_reduce(input, output, trial.op, {.stream = stream, .native = trial.native});
    case Collective::kAllGather:
      return group.all_gather(input, output, {.stream = stream});
    case Collective::kReduceScatter:
      return group.reduce_scatter(input, output, trial.op,
                                  {.stream = stream, .native = trial.native});
    case Collective::kBroadcast:
      return group.broadcast(input, output, trial.root, {.stream = stream});
    case Collective::kReduce:
      return group.reduce(input, output, trial.op, trial.root,
                          {.stream = stream, .native = trial.native});
    case Collective::kGather:
      return group.gather(input, output, trial.root, {.stream = stream});
    case Collective::kScatter:
      return group.scatter(input, output, trial.root, {.stream = stream});
    case Collective::kAllToAll:
    case Collective::kSendRecv:
      break;
  }
  return {};
}

}  // namespace funcol::tools::bench
