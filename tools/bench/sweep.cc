#include <memory>
#include <utility>

#include "base/status.h"
#include "bench/direct_nccl.h"
#include "bench/modes.h"
#include "bench/sweep_row.h"
#include "bench/values.h"
#include "common/lent_memory.h"
#include "workload/call.h"

namespace funcol::tools::bench {
namespace {

// With fewer bytes, each block of the packed view would have one row, and so need no packing.
constexpr int64_t kLeastPackedBytes = 4 << 10;

// One rank's side of a sweep point, in each of the ways that the collective can be called.
class PointTimer {
 public:
  PointTimer(const Harness& harness, const SweepPoint& point)
      : harness_(harness),
        world_(*harness.world),
        device_stream_(harness.device_stream),
        point_(point) {
    arguments_.op = point.op;
    arguments_.native = point.native;
    arguments_.root = point.root;
    arguments_.device_stream = device_stream_;
    if (point.collective == Collective::kExchange) {
      const int previous = (world_.rank() + point.ranks - 1) % point.ranks;
      arguments_.destinations = {(world_.rank() + 1) % point.ranks};
      arguments_.recvs = {{{point.count}, point.dtype, previous, device_stream_.device}};
    }
  }

  // The functional call, on a tensor of funcol's own, giving a new tensor each time.
  absl::StatusOr<Measurement> out_of_place() const {
    Tensor input;
    Pending last;
    const auto fill = [&](int round) -> absl::Status {
      last = {};
      input = {};
      FUNCOL_ASSIGN_OR_RETURN(input, make_tensor(input_bytes(round), {point_.input_count()},
                                                 point_.dtype, device_stream_));
      return absl::OkStatus();
    };
    const auto call = [&] {
      last = {};
      last = point_.collective == Collective::kExchange
                 ? start_call(point_.collective, arguments_, {input}, world_)
                 : start_tensor_call(point_.collective, arguments_, input, world_);
      const auto* one = std::get_if<Future<Tensor>>(&last);
      return one != nullptr
                 ? one->wait_on(device_stream_.stream).status()
                 : std::get<Future<Tensors>>(last).wait_on(device_stream_.stream).status();
    };
    const auto result = [&]() -> absl::StatusOr<Bytes> {
      FUNCOL_ASSIGN_OR_RETURN(const Tensors results, wait_for_results(last));
      return read_bytes(results.at(0));
    };
    const auto status = [&] { return wait_for_results(last).status(); };
    return measure({.fill = fill, .call = call, .status = status, .result = result});
  }

  // The buffer call, on the caller's memory. The smaller buffer is this rank's part of the larger.
  absl::StatusOr<Measurement> in_place() const {
    const auto offset_of = [&](int64_t count) {
      return bytes_of(count) == point_.bytes() ? 0 : world_.rank() * bytes_of(count);
    };
    LentMemory memory;
    Buffer input = {nullptr, point_.input_count(), point_.dtype, device_stream_.device};
    Buffer output = {nullptr, point_.output_count(), point_.dtype, device_stream_.device};
    Work last;
    const auto fill = [&](int round) -> absl::Status {
      memory = {};
      Bytes bytes(point_.bytes(), kScribble);
      fill_input(point_, world_.rank(), round,
                 absl::MakeSpan(bytes).subspan(offset_of(input.count), bytes_of(input.count)));
      FUNCOL_ASSIGN_OR_RETURN(memory, LentMemory::make(std::move(bytes), device_stream_));
      input.data = memory.data() + offset_of(input.count);
      output.data = memory.data() + offset_of(output.count);
      return absl::OkStatus();
    };
    const auto call = [&] {
      last = {};
      last = start_buffer_call(point_.collective, arguments_, input, output, world_);
      return last.wait_on(device_stream_.stream);
    };
    const auto result = [&]() -> absl::StatusOr<Bytes> {
      FUNCOL_ASSIGN_OR_RETURN(const Bytes all, memory.read(device_stream_.stream));
      const auto first = all.begin() + offset_of(output.count);
      return Bytes(first, first + bytes_of(output.count));
    };
    const auto status = [&] { return last.wait(); };
    return measure({.fill = fill, .call = call, .status = status, .result = result});
  }

  // NCCL's call, out of place. The point must be `native`.
  absl::StatusOr<Measurement> direct(DirectNccl& nccl) const {
    LentMemory input;
    LentMemory output;
    const auto fill = [&](int round) -> absl::Status {
      FUNCOL_ASSIGN_OR_RETURN(input, LentMemory::make(input_bytes(round), device_stream_));
      FUNCOL_ASSIGN_OR_RETURN(
          output,
          LentMemory::make(Bytes(bytes_of(point_.output_count()), kScribble), device_stream_));
      return absl::OkStatus();
    };
    return measure({.fill = fill,
                    .call = [&] { return nccl.launch(point_, input.data(), output.data()); },
                    .drain = [&] { return nccl.drain(); },
                    .result = [&] { return output.read(device_stream_.stream); }});
  }

 private:
  int64_t bytes_of(int64_t count) const { return count * element_size(point_.dtype); }

  Bytes input_bytes(int round) const {
    Bytes bytes(bytes_of(point_.input_count()));
    fill_input(point_, world_.rank(), round, absl::MakeSpan(bytes));
    return bytes;
  }

  absl::StatusOr<Measurement> measure(Candidate candidate) const {
    if (!point_.has_result_on(world_.rank())) candidate.result = {};
    candidate.count_wrong = [&](const Bytes& result, int round) {
      return count_wrong(point_, world_.rank(), round, result);
    };
    return harness_.mean(candidate);
  }

  const Harness& harness_;
  const ProcessGroup& world_;
  DeviceStream device_stream_;
  SweepPoint point_;
  CallArguments arguments_;
};

// `nccl` is null on the host.
absl::StatusOr<SweepRow> measure_point(const Harness& harness, SweepPoint point, DirectNccl* nccl) {
  SweepRow row{point};
  const PointTimer timer(harness, point);
  FUNCOL_ASSIGN_OR_RETURN(row.out_of_place, timer.out_of_place());
  if (has(point.collective, CollectiveTraits::kInPlace)) {
    FUNCOL_ASSIGN_OR_RETURN(row.in_place, timer.in_place());
  }
  if (nccl == nullptr) return row;
  if (nccl->supports(point)) {
    point.native = true;
    FUNCOL_ASSIGN_OR_RETURN(row.direct, PointTimer(harness, point).direct(*nccl));
  }
  if (point.bytes() >= kLeastPackedBytes) {
    FUNCOL_ASSIGN_OR_RETURN(row.packing, measure_packing(harness, point.bytes()));
  }
  return row;
}

}  // namespace

absl::StatusOr<Report> run_sweep(Harness harness, absl::Span<const SweepPoint> points,
                                 std::ostream* progress) {
  FUNCOL_ASSIGN_OR_RETURN(const Platform platform, platform_of(*harness.world));
  std::unique_ptr<DirectNccl> nccl;
  if (!harness.device_stream.device.is_cpu()) {
    FUNCOL_ASSIGN_OR_RETURN(nccl, DirectNccl::connect(*harness.world, harness.device_stream));
  }
  if (progress != nullptr) {
    *progress << sweep_header(points.front(), platform, harness.repeats) << std::flush;
  }
  std::vector<SweepRow> rows;
  for (const SweepPoint& point : points) {
    // Every collective has a result on the root.
    harness.corrupted_rank = point.root;
    FUNCOL_ASSIGN_OR_RETURN(rows.emplace_back(), measure_point(harness, point, nccl.get()));
    if (progress != nullptr) *progress << sweep_line(rows.back()) << std::flush;
  }
  return sweep_report(rows, platform, harness);
}

}  // namespace funcol::tools::bench
