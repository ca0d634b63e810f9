// `funcol bench --lists`.
#include <algorithm>

#include "base/status.h"
#include "bench/modes.h"
#include "bench/values.h"
#include "common/output.h"
#include "funcol/collectives.h"
#include "funcol/mesh/dtensor.h"

namespace funcol::tools::bench {
namespace {

constexpr double kMostOverCoalesced = 1.5;
constexpr int64_t kListColumns = 8;
constexpr int64_t kListRowBytes = kListColumns * sizeof(float);

constexpr Column kListTable[] = {
    {"move", -14}, {"shards", -6},        {"time", 10, "(us)"}, {"coalesced", 10, "(us)"},
    {"ratio", 7},  {"target", 6, "1.50"}, {"#wrong", 7}};

struct ListMove {
  const char* name;
  Placement from;
  Placement to;
};

// Times a list beside the coalesced call. That call takes no uneven shards, so it gets the tensors
// with their rows padded to a multiple of the ranks.
class ListTimer {
 public:
  ListTimer(const Harness& harness, const DeviceMesh& mesh, ListMove move, int64_t bytes,
            bool uneven)
      : harness_(harness),
        mesh_(mesh),
        move_(std::move(move)),
        ranks_(mesh.size()),
        shard_rows_(bytes / kListRowBytes / ranks_),
        uneven_(uneven) {}

  std::vector<Candidate> candidates() {
    const auto candidate = [this](bool padded) {
      return Candidate{
          .fill = [this](int round) { return fill(round); },
          .prepare = [this] { moved_.clear(), coalesced_.clear(); },
          .call = [this, padded] { return padded ? call_coalesced() : call_list(); },
          .result =
              [this, padded] {
                std::vector<Tensor> pieces;
                pieces.reserve(moved_.size());
                for (const DTensor& tensor : moved_) pieces.push_back(tensor.to_local());
                return read_joined(padded ? coalesced_ : pieces);
              },
          .count_wrong = [this, padded](const Bytes& found,
                                        int round) { return count_wrong(found, round, padded); }};
    };
    return {candidate(false), candidate(true)};
  }

 private:
  // The tensors have a few different shapes, as a model's have.
  int64_t padded_shard_rows(int index) const { return shard_rows_ - index % 2; }
  int64_t rows(int index, bool padded) const {
    const int64_t missing = uneven_ && !padded ? 1 + index % (ranks_ - 1) : 0;
    return padded_shard_rows(index) * ranks_ - missing;
  }

  // This rank's piece under `placement`: small whole numbers, so that a sum is exact.
  std::vector<float> piece(int index, const Placement& placement, int round, bool padded) const {
    const int rank = harness_.world->rank();
    int64_t first = 0;
    int64_t end = rows(index, padded);
    if (placement.is_shard()) {
      first = std::min(end, rank * padded_shard_rows(index));
      end = std::min(end, first + padded_shard_rows(index));
    }
    const int64_t factor = placement.is_partial() ? rank + 1 : int64_t{ranks_} * (ranks_ + 1) / 2;
    std::vector<float> values;
    for (int64_t element = first * kListColumns; element < end * kListColumns; ++element) {
      values.push_back(static_cast<float>(factor * (1 + (element + index + round) % 13)));
    }
    return values;
  }

  absl::StatusOr<Tensor> input(int index, int round, bool padded) const {
    const std::vector<float> values = piece(index, move_.from, round, padded);
    return make_tensor(bytes_of(values), {std::ssize(values) / kListColumns, kListColumns},
                       DType::kFloat32, harness_.device_stream);
  }

  static absl::Span<const std::byte> bytes_of(const std::vector<float>& values) {
    return {reinterpret_cast<const std::byte*>(values.data()), values.size() * sizeof(float)};
  }

  absl::Status fill(int round) {
    tensors_.clear();
    padded_.clear();
    for (int index = 0; index < kListLength; ++index) {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor local, input(index, round, false));
      FUNCOL_ASSIGN_OR_RETURN(
          const DTensor tensor,
          DTensor::from_local(
              local, mesh_, {move_.from},
              {.shape = std::vector{rows(index, false), kListColumns}, .agree = false}));
      tensors_.push_back(tensor);
      FUNCOL_ASSIGN_OR_RETURN(padded_.emplace_back(), input(index, round, true));
    }
    return absl::OkStatus();
  }

  absl::Status call_list() {
    const RedistributeOptions options = {.stream = harness_.device_stream.stream};
    FUNCOL_ASSIGN_OR_RETURN(moved_, redistribute(tensors_, {move_.to}, options).wait());
    return absl::OkStatus();
  }

  Future<std::vector<Tensor>> start_coalesced() const {
    const ProcessGroup& world = *harness_.world;
    const Stream stream = harness_.device_stream.stream;
    if (move_.from.is_shard())
      return all_gather_tensor_coalesced(padded_, 0, world, {.stream = stream});
    if (move_.to.is_shard()) {
      return reduce_scatter_tensor_coalesced(padded_, ReduceOp::kSum, 0, world, {.stream = stream});
    }
    return all_reduce_coalesced(padded_, ReduceOp::kSum, world, {.stream = stream});
  }

  absl::Status call_coalesced() {
    FUNCOL_ASSIGN_OR_RETURN(coalesced_, start_coalesced().wait());
    return absl::OkStatus();
  }

  int64_t count_wrong(const Bytes& found, int round, bool padded) const {
    std::vector<float> expected;
    for (int index = 0; index < kListLength; ++index) {
      const std::vector<float> values = piece(index, move_.to, round, padded);
      expected.insert(expected.end(), values.begin(), values.end());
    }
    return count_differing(found, bytes_of(expected), DType::kFloat32);
  }

  const Harness& harness_;
  DeviceMesh mesh_;
  ListMove move_;
  int ranks_;
  int64_t shard_rows_;
  bool uneven_;
  // The inputs and the results of the two calls.
  std::vector<DTensor> tensors_;
  std::vector<DTensor> moved_;
  std::vector<Tensor> padded_;
  std::vector<Tensor> coalesced_;
};

}  // namespace

absl::Status check_lists_size(int64_t bytes, int ranks) {
  if (ranks < 2) return detail::invalid("--lists needs at least 2 ranks");
  const int64_t least = 2 * kListRowBytes * ranks;
  if (bytes >= least) return absl::OkStatus();
  return detail::invalid("--lists on ", ranks, " ranks needs -b of at least ", least);
}

absl::StatusOr<Report> run_lists(const Harness& harness, int64_t bytes) {
  const ProcessGroup& world = *harness.world;
  FUNCOL_ASSIGN_OR_RETURN(const Platform platform, platform_of(world));
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, DeviceMesh::create(world, {{"dp", world.size()}}));
  Report report{detail::text("# Lists of ", kListLength, " tensors of about ", bytes, " bytes on ",
                             world.size(), " ranks, ", printable(describe(platform)),
                             "\n# Times are medians of ", harness.repeats.iterations, " turns.\n",
                             heading(kListTable))};
  std::vector<Json> results;
  for (const ListMove& move : {ListMove{"all_reduce", Partial(), Replicate()},
                               ListMove{"reduce_scatter", Partial(), Shard(0)},
                               ListMove{"all_gather", Shard(0), Replicate()}}) {
    for (const bool uneven : {false, true}) {
      ListTimer timer(harness, mesh, move, bytes, uneven);
      const std::vector<Candidate> candidates = timer.candidates();
      FUNCOL_ASSIGN_OR_RETURN(const std::vector<double> seconds,
                              harness.medians(candidates, {.discarded = 1, .samples = 5}));
      FUNCOL_ASSIGN_OR_RETURN(const WrongCount wrong, harness.check(candidates));
      const double ratio = quotient(seconds[0], seconds[1]);
      report.wrong += wrong.value_or(0);
      report.text += table_line(
          kListTable, {move.name, uneven ? "uneven" : "even", decimal(seconds[0] * 1e6, 1),
                       decimal(seconds[1] * 1e6, 1), decimal(ratio, 3),
                       time_verdict(ratio, kMostOverCoalesced, platform), wrong_cell(wrong)});
      results.push_back(Json::object({{"move", move.name},
                                      {"uneven", uneven},
                                      {"time_us", seconds[0] * 1e6},
                                      {"coalesced_us", seconds[1] * 1e6},
                                      {"time_ratio", ratio}}));
    }
  }
  report.json.set("ranks", world.size());
  report.finish_json(platform, harness.repeats, results);
  return report;
}

}  // namespace funcol::tools::bench
