#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <variant>

#include "base/status.h"
#include "bench/modes.h"
#include "bench/values.h"
#include "bench/window.h"
#include "common/output.h"
#include "funcol/collectives.h"
#include "funcol/mesh/dtensor.h"

namespace funcol::tools::bench {
namespace {

constexpr double kMostTimeRatio = 1.25;
constexpr double kMostMemoryRatio = 1.10;

// A target's unit is the most that its ratio may be.
constexpr Column kMoveColumns[] = {
    {"move", -7}, {"size", 11, "(B)"},   {"time", 10, "(us)"}, {"bare", 10, "(us)"},
    {"ratio", 7}, {"target", 6, "1.25"}, {"peak", 9, "(MiB)"}, {"in+result", 9, "(MiB)"},
    {"ratio", 7}, {"target", 6, "1.10"}, {"#wrong", 7}};

using MoveFuture = std::variant<Future<DTensor>, Future<Tensor>>;

// One way of moving the data, and the part of the matrix that it leaves on this rank.
struct MoveCall {
  std::function<MoveFuture(const DTensor&)> start;
  Window result;
};

// One rank's side of one row of the report.
struct Move {
  const char* name;
  const char* bare_name;
  DeviceMesh mesh;
  Shape shape;
  std::vector<Placement> from;
  std::vector<Placement> to;
  Window input;
  // Through DTensor, and then bare.
  std::array<MoveCall, 2> calls;
};

absl::StatusOr<Move> hsdp_unshard(const ProcessGroup& world, Stream stream, int64_t rows,
                                  int64_t columns) {
  // Each outer dim gets two ranks if that leaves two or more to gather from.
  const auto two_of = [](int ranks) { return ranks % 2 == 0 && ranks >= 4 ? 2 : 1; };
  const int tp = two_of(world.size());
  const int replicas = two_of(world.size() / tp);
  const int shards = world.size() / tp / replicas;
  FUNCOL_ASSIGN_OR_RETURN(
      const DeviceMesh mesh,
      DeviceMesh::create(world, {{"replicate", replicas}, {"shard", shards}, {"tp", tp}}));
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, mesh.group("shard"));
  const auto move = [=](const DTensor& x) { return unshard(x, "tp", {.stream = stream}); };
  const auto bare = [=](const DTensor& x) {
    return all_gather_tensor(x.to_local(), 0, group, {.stream = stream});
  };
  const int64_t first_column = world.rank() % tp * columns;
  const Window whole = {0, rows, first_column, columns};
  return Move{.name = "unshard",
              .bare_name = "all_gather_tensor",
              .mesh = mesh,
              .shape = {rows, columns * tp},
              .from = {Replicate(), Shard(0), Shard(1)},
              .to = {Replicate(), Replicate(), Shard(1)},
              .input = {group.rank() * (rows / shards), rows / shards, first_column, columns},
              .calls = {{{move, whole}, {bare, whole}}}};
}

absl::StatusOr<Move> rows_to_columns(const ProcessGroup& world, Stream stream, int64_t rows,
                                     int64_t columns) {
  const int ranks = world.size();
  const int rank = world.rank();
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, DeviceMesh::create(world, {{"tp", ranks}}));
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, mesh.group("tp"));
  const auto move = [=](const DTensor& x) {
    return redistribute(x, {Shard(1)}, {.stream = stream});
  };
  const auto bare = [=](const DTensor& x) {
    return all_to_all_single(x.to_local(), group, {.stream = stream});
  };
  const Window own_columns = {0, rows * ranks, rank * (columns / ranks), columns / ranks};
  const int64_t part = rows / ranks;
  const Window part_of_each = {
      .first_row = rank * part, .rows = rows, .columns = columns, .run = part, .gap = rows - part};
  return Move{.name = "reshard",
              .bare_name = "all_to_all_single",
              .mesh = mesh,
              .shape = {rows * ranks, columns},
              .from = {Shard(0)},
              .to = {Shard(1)},
              .input = {rank * rows, rows, 0, columns},
              .calls = {{{move, own_columns}, {bare, part_of_each}}}};
}

struct MoveMemory {
  MemoryUse use = {};
  // What each rank's input and result take as tensors of their own.
  int64_t apart = 0;

  // The lower figure, so that neither sharing nor a result's slack can hide a temporary.
  int64_t input_and_result() const { return std::min(use.held, apart); }
  double ratio() const { return quotient(use.peak, input_and_result()); }
};

struct MoveFigures {
  double seconds = 0;
  WrongCount wrong = {};
  // Not measured on a GPU.
  std::optional<MoveMemory> memory = {};

  Json json() const {
    Json json = Json::object({{"time_us", seconds * 1e6}});
    if (wrong) json.set("wrong", *wrong);
    if (!memory) return json;
    json.set("peak_bytes", memory->use.peak).set("held_bytes", memory->use.held);
    return json.set("apart_bytes", memory->apart);
  }
};

// A move's two calls share the input and the result's slot, so only one result is alive at a time.
class MoveTimer {
 public:
  MoveTimer(const Harness& harness, const Move& move) : harness_(harness), move_(move) {}

  // In the order of Move::calls.
  absl::StatusOr<std::array<MoveFigures, 2>> measure() {
    const Candidate candidates[] = {candidate(move_.calls[0]), candidate(move_.calls[1])};
    FUNCOL_ASSIGN_OR_RETURN(const std::vector<double> seconds, harness_.medians(candidates));
    std::array<MoveFigures, 2> figures = {{{seconds[0]}, {seconds[1]}}};
    for (size_t index = 0; index < figures.size(); ++index) {
      FUNCOL_ASSIGN_OR_RETURN(figures[index].wrong, harness_.check(candidates[index]));
      if (!harness_.device_stream.device.is_cpu()) continue;
      FUNCOL_ASSIGN_OR_RETURN(figures[index].memory, weigh(move_.calls[index]));
    }
    return figures;
  }

 private:
  void release() {
    last_ = {};
    input_.reset();
  }

  absl::Status fill(int round) {
    release();
    FUNCOL_ASSIGN_OR_RETURN(const Tensor local,
                            make_tensor(move_.input.values(round), move_.input.shape(),
                                        kMatrixDType, harness_.device_stream));
    FUNCOL_ASSIGN_OR_RETURN(input_, DTensor::from_local(local, move_.mesh, move_.from,
                                                        {.shape = move_.shape, .agree = false}));
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> last_result() const {
    if (const auto* bare = std::get_if<Future<Tensor>>(&last_)) return bare->wait();
    FUNCOL_ASSIGN_OR_RETURN(const DTensor moved, std::get<Future<DTensor>>(last_).wait());
    return moved.to_local();
  }

  Candidate candidate(const MoveCall& way) {
    const Window& wanted = way.result;
    const auto call = [this, &way] {
      last_ = way.start(*input_);
      return std::visit(
          [&](const auto& future) {
            return future.wait_on(harness_.device_stream.stream).status();
          },
          last_);
    };
    const auto result = [this, &wanted]() -> absl::StatusOr<Bytes> {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor local, last_result());
      const bool fits = local.dtype() == kMatrixDType && local.shape() == Dims(wanted.shape());
      return fits ? read_bytes(local) : Bytes();
    };
    const auto count_wrong = [&wanted](const Bytes& found, int round) {
      return count_differing(found, wanted.values(round), kMatrixDType);
    };
    return {.fill = [this](int round) { return fill(round); },
            .prepare = [this] { last_ = {}; },
            .call = call,
            .status = [this] { return last_result().status(); },
            .result = result,
            .count_wrong = count_wrong};
  }

  absl::StatusOr<MoveMemory> weigh(const MoveCall& way) {
    using Kept = absl::StatusOr<std::vector<Tensor>>;
    const auto one_call = [&]() -> Kept {
      FUNCOL_RETURN_IF_ERROR(harness_.run_once(candidate(way), /*round=*/0));
      FUNCOL_ASSIGN_OR_RETURN(const Tensor result, last_result());
      std::vector<Tensor> both = {input_->to_local(), result};
      release();
      return both;
    };
    const auto apart = [&]() -> Kept {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor input, Tensor::empty(move_.input.shape(), kMatrixDType));
      FUNCOL_ASSIGN_OR_RETURN(const Tensor result, Tensor::empty(way.result.shape(), kMatrixDType));
      return std::vector{input, result};
    };
    release();
    FUNCOL_ASSIGN_OR_RETURN(const MemoryUse use, harness_.memory(one_call));
    FUNCOL_ASSIGN_OR_RETURN(const MemoryUse plain, harness_.memory(apart));
    return MoveMemory{use, plain.held};
  }

  const Harness& harness_;
  const Move& move_;
  std::optional<DTensor> input_;
  MoveFuture last_;
};

std::string move_line(const Move& move, const MoveFigures& dtensor, const MoveFigures& bare,
                      const Platform& platform) {
  const double ratio = quotient(dtensor.seconds, bare.seconds);
  Cells cells = {move.name,
                 std::to_string(move.calls[0].result.bytes()),
                 decimal(dtensor.seconds * 1e6, 1),
                 decimal(bare.seconds * 1e6, 1),
                 decimal(ratio, 3),
                 time_verdict(ratio, kMostTimeRatio, platform)};
  if (const std::optional<MoveMemory>& memory = dtensor.memory) {
    cells.insert(
        cells.end(),
        {decimal(memory->use.peak / 0x1p20, 1), decimal(memory->input_and_result() / 0x1p20, 1),
         decimal(memory->ratio(), 3), verdict(memory->ratio(), kMostMemoryRatio)});
  } else {
    cells.insert(cells.end(), 4, "N/A");
  }
  cells.push_back(wrong_cell(add(dtensor.wrong, bare.wrong)));
  return table_line(kMoveColumns, cells);
}

}  // namespace

absl::Status check_layout_size(int64_t bytes, int ranks) {
  if (ranks < 2) return detail::invalid("--layouts needs at least 2 ranks");
  if (rows_for(bytes, ranks) > 0) return absl::OkStatus();
  return detail::invalid("--layouts on ", ranks, " ranks needs -b of at least ",
                         least_matrix_bytes(ranks));
}

absl::StatusOr<Report> run_layouts(const Harness& harness, int64_t bytes) {
  const ProcessGroup& world = *harness.world;
  FUNCOL_ASSIGN_OR_RETURN(const Platform platform, platform_of(world));
  Report report{detail::text("# Moves between layouts on ", world.size(), " ranks, ",
                             printable(describe(platform)), "\n# Times are medians of ",
                             harness.repeats.iterations,
                             " calls. Memory is summed over the ranks.\n")};
  std::string table = heading(kMoveColumns);
  std::vector<Json> results;
  for (const auto make : {hsdp_unshard, rows_to_columns}) {
    FUNCOL_ASSIGN_OR_RETURN(const Move move,
                            make(world, harness.device_stream.stream, rows_for(bytes, world.size()),
                                 columns_for(world.size())));
    FUNCOL_ASSIGN_OR_RETURN(const auto from,
                            funcol::Layout::create(move.mesh, move.from, move.shape));
    FUNCOL_ASSIGN_OR_RETURN(const auto to, from.with_placements(move.to));
    FUNCOL_ASSIGN_OR_RETURN(const auto figures, MoveTimer(harness, move).measure());
    const auto& [dtensor, bare] = figures;

    report.wrong += add(dtensor.wrong, bare.wrong).value_or(0);
    report.text += detail::text("# ", move.name, ": ", to_string(from), "\n#       to ",
                                to_string(to), ", beside ", move.bare_name, "\n");
    table += move_line(move, dtensor, bare, platform);
    results.push_back(Json::object({{"move", move.name},
                                    {"from", to_string(from)},
                                    {"to", to_string(to)},
                                    {"bare_call", move.bare_name},
                                    {"size", move.calls[0].result.bytes()},
                                    {"dtensor", dtensor.json()},
                                    {"bare", bare.json()},
                                    {"time_ratio", quotient(dtensor.seconds, bare.seconds)}}));
    if (dtensor.memory) results.back().set("memory_ratio", dtensor.memory->ratio());
  }
  report.text += table;
  report.json.set("ranks", world.size());
  report.finish_json(platform, harness.repeats, results);
  return report;
}

}  // namespace funcol::tools::bench
