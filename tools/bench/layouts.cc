#include "bench/layouts.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <utility>

#include "base/arithmetic.h"
#include "base/deadline.h"
#include "base/status.h"
#include "funcol/collectives.h"
#include "funcol/mesh/dtensor.h"
#include "workload/program/fill.h"

namespace funcol::tools::bench {
namespace {

// Every rank's larger tensor is a matrix of float32 with about this many columns.
constexpr int64_t kLayoutColumns = 4096;
constexpr DType kLayoutDType = DType::kFloat32;

int64_t columns_for(int ranks) { return detail::round_up(kLayoutColumns, ranks); }

int64_t rows_for(int64_t bytes, int ranks) {
  return bytes / element_size(kLayoutDType) / columns_for(ranks) / ranks * ranks;
}

// A matrix whose elements are some of the global one's.
struct Window {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t first_column = 0;
  std::function<int64_t(int64_t)> global_row;

  // Calls `visit` with each element's row-major index and bits, which differ with `round`.
  template <class Visit>
  void for_each(int round, Visit visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      const uint64_t seed = split_mix(round, global_row(row));
      for (int64_t column = 0; column < columns; ++column) {
        visit(row * columns + column,
              static_cast<uint32_t>(split_mix(seed, first_column + column)));
      }
    }
  }
};

Window block(int64_t first_row, int64_t rows, int64_t first_column, int64_t columns) {
  return {rows, columns, first_column, [first_row](int64_t row) { return first_row + row; }};
}

// A call's outcome, and the time until the caller's stream had it.
struct Timed {
  Tensor result;
  double seconds = 0;
};

Tensor local_of(Tensor tensor) { return tensor; }
Tensor local_of(DTensor tensor) { return std::move(tensor).to_local(); }

template <class Start>
absl::StatusOr<Timed> time_call(Site site, Start start) {
  const absl::Duration began = detail::monotonic_now();
  const auto future = start();
  FUNCOL_ASSIGN_OR_RETURN(auto result, future.wait_on(site.stream));
  FUNCOL_RETURN_IF_ERROR(synchronize(site));
  const absl::Duration took = detail::monotonic_now() - began;
  // A stream also passes a collective that has failed.
  FUNCOL_RETURN_IF_ERROR(future.wait().status());
  return Timed{local_of(std::move(result)), absl::ToDoubleSeconds(took)};
}

struct Mover {
  std::function<absl::StatusOr<Timed>(const Tensor& input)> call;
  Window result;
};

// One rank's side of one row of the report.
struct Scenario {
  LayoutRow labels;
  Window input;
  // Through DTensor, and bare.
  std::array<Mover, 2> movers;
};

absl::StatusOr<LayoutRow> label(const char* name, const char* bare_call, const DeviceMesh& mesh,
                                Placements from, Placements to, const Shape& shape) {
  FUNCOL_ASSIGN_OR_RETURN(const funcol::Layout before, funcol::Layout::create(mesh, from, shape));
  FUNCOL_ASSIGN_OR_RETURN(const funcol::Layout after, before.with_placements(to));
  return LayoutRow{name, to_string(before), to_string(after), bare_call};
}

// The timed call is `move`, on a DTensor that is made first.
template <class Move>
auto through_dtensor(const DeviceMesh& mesh, const std::vector<Placement>& placements,
                     const Shape& shape, Site site, Move move) {
  return [=](const Tensor& input) -> absl::StatusOr<Timed> {
    FUNCOL_ASSIGN_OR_RETURN(const DTensor x, DTensor::from_local(input, mesh, placements,
                                                                 {.shape = shape, .agree = false}));
    return time_call(site, [&] { return move(x); });
  };
}

absl::StatusOr<Scenario> hsdp_unshard(const ProcessGroup& world, Site site, int64_t rows,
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
  const Shape shape = {rows, columns * tp};
  const std::vector<Placement> from = {Replicate(), Shard(0), Shard(1)};
  const int64_t first_column = world.rank() % tp * columns;
  const Window whole = block(0, rows, first_column, columns);

  Scenario scenario;
  FUNCOL_ASSIGN_OR_RETURN(scenario.labels, label("unshard", "all_gather_tensor", mesh, from,
                                                 {Replicate(), Replicate(), Shard(1)}, shape));
  scenario.input = block(group.rank() * (rows / shards), rows / shards, first_column, columns);
  const auto move = [site](const DTensor& x) { return unshard(x, "tp", {.stream = site.stream}); };
  const auto bare = [group, site](const Tensor& input) {
    return time_call(site,
                     [&] { return all_gather_tensor(input, 0, group, {.stream = site.stream}); });
  };
  scenario.movers = {Mover{through_dtensor(mesh, from, shape, site, move), whole}, {bare, whole}};
  return scenario;
}

absl::StatusOr<Scenario> rows_to_columns(const ProcessGroup& world, Site site, int64_t rows,
                                         int64_t columns) {
  const int ranks = world.size();
  const int rank = world.rank();
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, DeviceMesh::create(world, {{"tp", ranks}}));
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, mesh.group("tp"));
  const Shape shape = {rows * ranks, columns};

  Scenario scenario;
  FUNCOL_ASSIGN_OR_RETURN(
      scenario.labels, label("reshard", "all_to_all_single", mesh, {Shard(0)}, {Shard(1)}, shape));
  scenario.input = block(rank * rows, rows, 0, columns);
  const auto move = [site](const DTensor& x) {
    return redistribute(x, {Shard(1)}, {.stream = site.stream});
  };
  const auto bare = [group, site](const Tensor& input) {
    return time_call(site,
                     [&] { return all_to_all_single(input, group, {.stream = site.stream}); });
  };
  const auto sent_row = [rows, rank, part = rows / ranks](int64_t row) {
    return row / part * rows + rank * part + row % part;
  };
  scenario.movers = {Mover{through_dtensor(mesh, {Shard(0)}, shape, site, move),
                           block(0, rows * ranks, rank * (columns / ranks), columns / ranks)},
                     {bare, {rows, columns, 0, sent_row}}};
  return scenario;
}

class LayoutMeter {
 public:
  LayoutMeter(const ProcessGroup& world, Site site, const Repeats& repeats, bool threads)
      : world_(world), site_(site), repeats_(repeats), threads_(threads) {}

  absl::StatusOr<LayoutRow> measure(const Scenario& scenario) const {
    LayoutRow row = scenario.labels;
    const Window& result = scenario.movers[0].result;
    row.bytes = result.rows * result.columns * element_size(kLayoutDType);
    FUNCOL_ASSIGN_OR_RETURN(const auto seconds, time_in_turns(scenario));
    for (size_t index = 0; index < seconds.size(); ++index) {
      LayoutTiming& timing = index == 0 ? row.dtensor : row.bare;
      const Mover& mover = scenario.movers[index];
      timing.seconds = seconds[index];
      if (repeats_.checks > 0) {
        FUNCOL_ASSIGN_OR_RETURN(timing.wrong, count_wrong(scenario.input, mover));
      }
      if (site_.device.is_cpu()) {
        FUNCOL_ASSIGN_OR_RETURN(timing.memory, weigh(scenario.input, mover));
      }
    }
    return row;
  }

 private:
  absl::StatusOr<Tensor> make_input(const Window& window, int round) const {
    FUNCOL_ASSIGN_OR_RETURN(Tensor input,
                            Tensor::empty({window.rows, window.columns}, kLayoutDType));
    FUNCOL_RETURN_IF_ERROR(input.write_bytes([&](absl::Span<std::byte> memory) {
      window.for_each(round, [&](int64_t index, uint32_t bits) {
        std::memcpy(&memory[index * sizeof(bits)], &bits, sizeof(bits));
      });
    }));
    return input.to(site_.device, site_.stream);
  }

  // The two take turns, and turns at going first, so that both meet the same noise and caches.
  absl::StatusOr<std::array<double, 2>> time_in_turns(const Scenario& scenario) const {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor input, make_input(scenario.input, /*round=*/0));
    std::array<std::vector<double>, 2> times;
    for (int turn = -repeats_.warmups; turn < repeats_.iterations; ++turn) {
      for (const int index : {turn & 1, 1 - (turn & 1)}) {
        FUNCOL_RETURN_IF_ERROR(world_.barrier().wait());
        FUNCOL_ASSIGN_OR_RETURN(const Timed timed, scenario.movers[index].call(input));
        if (turn >= 0) times[index].push_back(timed.seconds);
      }
    }
    std::array<double, 2> medians = {};
    for (size_t index = 0; index < times.size(); ++index) {
      std::vector<double>& all = times[index];
      FUNCOL_RETURN_IF_ERROR(
          world_.all_reduce(as_buffer(all), as_buffer(all), ReduceOp::kMax).wait());
      std::ranges::sort(all);
      medians[index] = (all[(all.size() - 1) / 2] + all[all.size() / 2]) / 2;
    }
    return medians;
  }

  absl::StatusOr<int64_t> wrong_in(const Tensor& result, const Window& wanted, int round) const {
    if (result.dtype() != kLayoutDType || result.shape() != Dims({wanted.rows, wanted.columns})) {
      return wanted.rows * wanted.columns;
    }
    FUNCOL_ASSIGN_OR_RETURN(const Tensor on_host, result.to(Device::cpu()));
    FUNCOL_ASSIGN_OR_RETURN(const auto memory, on_host.bytes());
    const bool damages = repeats_.corrupt && world_.rank() == 0;
    int64_t wrong = 0;
    wanted.for_each(round, [&](int64_t index, uint32_t bits) {
      uint64_t found = load_bits(&memory[index * sizeof(bits)], sizeof(bits));
      if (damages && index == 0) found ^= 1;
      wrong += found == bits ? 0 : 1;
    });
    return wrong;
  }

  absl::StatusOr<int64_t> count_wrong(const Window& window, const Mover& mover) const {
    int64_t own = 0;
    for (int round = 1; round <= repeats_.checks; ++round) {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor input, make_input(window, round));
      FUNCOL_ASSIGN_OR_RETURN(const Timed timed, mover.call(input));
      FUNCOL_ASSIGN_OR_RETURN(const int64_t wrong, wrong_in(timed.result, mover.result, round));
      own += wrong;
    }
    std::array<int64_t, 1> total = {own};
    FUNCOL_RETURN_IF_ERROR(
        world_.all_reduce(as_buffer(total), as_buffer(total), ReduceOp::kSum).wait());
    // The sum comes from the very code being checked, so it may not hide this rank's own count.
    return std::max(own, total[0]);
  }

  absl::StatusOr<LayoutMemory> weigh(const Window& window, const Mover& mover) const {
    using Kept = absl::StatusOr<std::vector<Tensor>>;
    const auto one_call = [&]() -> Kept {
      FUNCOL_ASSIGN_OR_RETURN(const Tensor input, make_input(window, /*round=*/0));
      FUNCOL_ASSIGN_OR_RETURN(const Timed timed, mover.call(input));
      return std::vector{input, timed.result};
    };
    const auto apart = [&]() -> Kept {
      std::vector<Tensor> both;
      for (const Window* each : {&window, &mover.result}) {
        FUNCOL_ASSIGN_OR_RETURN(both.emplace_back(),
                                Tensor::empty({each->rows, each->columns}, kLayoutDType));
      }
      return both;
    };
    FUNCOL_ASSIGN_OR_RETURN(const MemoryUse use, measure_memory(world_, threads_, one_call));
    FUNCOL_ASSIGN_OR_RETURN(const MemoryUse plain, measure_memory(world_, threads_, apart));
    return LayoutMemory{use, plain.held};
  }

  const ProcessGroup& world_;
  Site site_;
  const Repeats& repeats_;
  bool threads_;
};

}  // namespace

int64_t LayoutReport::total_wrong() const {
  int64_t total = 0;
  for (const LayoutRow& row : rows)
    total += row.dtensor.wrong.value_or(0) + row.bare.wrong.value_or(0);
  return total;
}

absl::Status check_layout_size(int64_t bytes, int ranks) {
  if (ranks < 2) return detail::invalid("--layouts needs at least 2 ranks");
  if (rows_for(bytes, ranks) > 0) return absl::OkStatus();
  return detail::invalid("--layouts on ", ranks, " ranks needs -b of at least ",
                         ranks * columns_for(ranks) * element_size(kLayoutDType));
}

absl::StatusOr<LayoutReport> measure_layouts(const ProcessGroup& world, Site site, int64_t bytes,
                                             const Repeats& repeats, bool threads) {
  FUNCOL_RETURN_IF_ERROR(check_layout_size(bytes, world.size()));
  LayoutReport report = {.ranks = world.size(), .repeats = repeats};
  FUNCOL_ASSIGN_OR_RETURN(report.platform, platform_of(world));
  for (const auto make : {hsdp_unshard, rows_to_columns}) {
    FUNCOL_ASSIGN_OR_RETURN(
        const Scenario scenario,
        make(world, site, rows_for(bytes, world.size()), columns_for(world.size())));
    FUNCOL_ASSIGN_OR_RETURN(report.rows.emplace_back(),
                            LayoutMeter(world, site, repeats, threads).measure(scenario));
  }
  return report;
}

}  // namespace funcol::tools::bench
