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

absl::Status wait_on_stream(const Pending& pending, Stream stream) {
  const auto* one = std::get_if<Future<Tensor>>(&pending);
  return one != nullptr ? one->wait_on(stream).status()
                        : std::get<Future<Tensors>>(pending).wait_on(stream).status();
}

template <class Items, class Action>
absl::Status for_each_until_error(Items& items, Action action) {
  for (auto& item : items) FUNCOL_RETURN_IF_ERROR(action(item));
  return absl::OkStatus();
}

// The memory and the latest Work of one call on buffers.
struct BufferCall {
  LentMemory memory;
  Work work;
};

// One rank's side of a sweep point, in each of the ways that the collective can be called. A call
// of a candidate starts Batching::aggregated collectives, and its result joins their results.
class PointTimer {
 public:
  PointTimer(const Harness& harness, const SweepPoint& point)
      : harness_(harness),
        world_(*harness.world),
        device_stream_(harness.device_stream),
        point_(point),
        aggregated_(harness.batching.aggregated),
        coalesced_(aggregated_ > 1 ? coalesced_form(point.collective) : std::nullopt) {
    arguments_.op = point.op;
    arguments_.native = point.native;
    arguments_.root = point.root;
    arguments_.device_stream = device_stream_;
    if (point.collective == Collective::kExchange) {
      const int previous = (world_.rank() + point.ranks - 1) % point.ranks;
      arguments_.destinations.assign(aggregated_, (world_.rank() + 1) % point.ranks);
      arguments_.recvs.assign(aggregated_,
                              {{point.count}, point.dtype, previous, device_stream_.device});
    }
  }

  absl::StatusOr<Measurement> out_of_place() const {
    // A graph keeps the result of each functional call that it has captured, which large sizes
    // cannot afford. A replay allocates nothing, so the call on buffers does the same work.
    const bool captured = harness_.batching.graph_launches > 0 && !device_stream_.device.is_cpu();
    return captured && !coalesced_ ? on_buffers(/*in_place=*/false) : on_tensors();
  }

  // The buffer call, on the caller's memory. In place, the smaller buffer is this rank's part of
  // the larger; otherwise the output follows the input.
  absl::StatusOr<Measurement> on_buffers(bool in_place) const {
    const int64_t input_size = bytes_of(point_.input_count());
    const int64_t output_size = bytes_of(point_.output_count());
    const auto offset_of = [&](int64_t size) {
      return size == point_.bytes() ? 0 : world_.rank() * size;
    };
    const int64_t input_at = in_place ? offset_of(input_size) : 0;
    const int64_t output_at = in_place ? offset_of(output_size) : aligned(input_size);
    std::vector<BufferCall> calls(aggregated_);
    const auto fill = [&](int round) {
      return for_each_until_error(calls, [&](BufferCall& each) -> absl::Status {
        each.memory = {};
        Bytes bytes(std::max(input_at + input_size, output_at + output_size), kScribble);
        fill_input(point_, world_.rank(), round,
                   absl::MakeSpan(bytes).subspan(input_at, input_size));
        FUNCOL_ASSIGN_OR_RETURN(each.memory, LentMemory::make(std::move(bytes), device_stream_));
        return absl::OkStatus();
      });
    };
    const auto call = [&] {
      for (BufferCall& each : calls) {
        each.work = {};
        each.work = start_on_buffers(each.memory.data() + input_at, each.memory.data() + output_at);
      }
      // Waits for every call even after an error, since each uses its memory until it ends.
      absl::Status status;
      for (const BufferCall& each : calls) status.Update(each.work.wait_on(device_stream_.stream));
      return status;
    };
    const auto result = [&]() -> absl::StatusOr<Bytes> {
      Bytes joined;
      for (const BufferCall& each : calls) {
        FUNCOL_ASSIGN_OR_RETURN(const Bytes all, each.memory.read(device_stream_.stream));
        joined.insert(joined.end(), all.begin() + output_at, all.begin() + output_at + output_size);
      }
      return joined;
    };
    const auto status = [&] {
      return for_each_until_error(calls, [](const BufferCall& each) { return each.work.wait(); });
    };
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
  // The functional call, on a tensor of funcol's own, giving a new tensor each time.
  absl::StatusOr<Measurement> on_tensors() const {
    Tensor input;
    std::vector<Pending> last;
    const auto fill = [&](int round) -> absl::Status {
      last.clear();
      input = {};
      FUNCOL_ASSIGN_OR_RETURN(input, make_tensor(input_bytes(round), {point_.input_count()},
                                                 point_.dtype, device_stream_));
      return absl::OkStatus();
    };
    const auto call = [&] {
      last.clear();
      start_on_tensors(input, last);
      return for_each_until_error(
          last, [&](const Pending& each) { return wait_on_stream(each, device_stream_.stream); });
    };
    const auto result = [&]() -> absl::StatusOr<Bytes> {
      Tensors all;
      for (const Pending& each : last) {
        FUNCOL_ASSIGN_OR_RETURN(const Tensors results, wait_for_results(each));
        all.insert(all.end(), results.begin(), results.end());
      }
      return all.size() == 1 ? read_bytes(all.front()) : read_joined(all);
    };
    const auto status = [&] {
      return for_each_until_error(
          last, [](const Pending& each) { return wait_for_results(each).status(); });
    };
    return measure({.fill = fill, .call = call, .status = status, .result = result});
  }

  void start_on_tensors(const Tensor& input, std::vector<Pending>& started) const {
    if (coalesced_ || point_.collective == Collective::kExchange) {
      started.push_back(start_call(coalesced_.value_or(point_.collective), arguments_,
                                   std::vector<Operand>(aggregated_, input), world_));
      return;
    }
    for (int call = 0; call < aggregated_; ++call) {
      started.push_back(start_tensor_call(point_.collective, arguments_, input, world_));
    }
  }

  Work start_on_buffers(std::byte* input_data, std::byte* output_data) const {
    const Buffer input = {input_data, point_.input_count(), point_.dtype, device_stream_.device};
    const Buffer output = {output_data, point_.output_count(), point_.dtype, device_stream_.device};
    if (point_.collective != Collective::kExchange) {
      return start_buffer_call(point_.collective, arguments_, input, output, world_);
    }
    return world_.exchange({BufferSend{input, arguments_.destinations.front()}},
                           {BufferRecv{output, arguments_.recvs.front().source}},
                           arguments_.options<BufferOptions>());
  }

  // Rounds up to the alignment of a GPU's allocations.
  static int64_t aligned(int64_t bytes) { return (bytes + 255) / 256 * 256; }

  int64_t bytes_of(int64_t count) const { return count * element_size(point_.dtype); }

  Bytes input_bytes(int round) const {
    Bytes bytes(bytes_of(point_.input_count()));
    fill_input(point_, world_.rank(), round, absl::MakeSpan(bytes));
    return bytes;
  }

  absl::StatusOr<Measurement> measure(Candidate candidate) const {
    if (!point_.has_result_on(world_.rank())) candidate.result = {};
    candidate.count_wrong = [&](const Bytes& result, int round) {
      const size_t size = result.size() / aggregated_;
      int64_t wrong = 0;
      for (int call = 0; call < aggregated_; ++call) {
        wrong += count_wrong(point_, world_.rank(), round,
                             absl::MakeConstSpan(result).subspan(call * size, size));
      }
      return wrong;
    };
    return harness_.mean(candidate);
  }

  const Harness& harness_;
  const ProcessGroup& world_;
  DeviceStream device_stream_;
  SweepPoint point_;
  int aggregated_;
  // The call that takes all of the aggregated tensors at once, if there are several.
  std::optional<Collective> coalesced_;
  CallArguments arguments_;
};

absl::Status add_baselines(Harness harness, DirectNccl& nccl, SweepRow& row) {
  SweepPoint point = row.point;
  harness.corrupted_rank = point.root;
  if (nccl.supports(point)) {
    point.native = true;
    FUNCOL_ASSIGN_OR_RETURN(row.direct, PointTimer(harness, point).direct(nccl));
  }
  if (point.bytes() >= kLeastPackedBytes) {
    FUNCOL_ASSIGN_OR_RETURN(row.packing, measure_packing(harness, point.bytes()));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<Collective> coalesced_form(Collective collective) {
  if (collective == Collective::kAllReduce) return Collective::kAllReduceCoalesced;
  if (collective == Collective::kAllGather) return Collective::kAllGatherCoalesced;
  if (collective == Collective::kReduceScatter) return Collective::kReduceScatterCoalesced;
  if (collective == Collective::kExchange) return Collective::kExchange;
  return std::nullopt;
}

absl::StatusOr<SweepRow> measure_point(Harness harness, const SweepPoint& point,
                                       WithoutInPlace without_in_place) {
  // Every collective has a result on the root.
  harness.corrupted_rank = point.root;
  SweepRow row{point};
  const PointTimer timer(harness, point);
  FUNCOL_ASSIGN_OR_RETURN(row.out_of_place, timer.out_of_place());
  const bool in_place = has(point.collective, CollectiveTraits::kInPlace);
  if (in_place || without_in_place == WithoutInPlace::kTimeTwoBuffers) {
    FUNCOL_ASSIGN_OR_RETURN(row.in_place, timer.on_buffers(in_place));
  }
  return row;
}

absl::StatusOr<Report> run_sweep(const Harness& harness, absl::Span<const SweepPoint> points,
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
    FUNCOL_ASSIGN_OR_RETURN(rows.emplace_back(),
                            measure_point(harness, point, WithoutInPlace::kSkip));
    if (nccl != nullptr) FUNCOL_RETURN_IF_ERROR(add_baselines(harness, *nccl, rows.back()));
    if (progress != nullptr) *progress << sweep_line(rows.back()) << std::flush;
  }
  return sweep_report(rows, platform, harness);
}

}  // namespace funcol::tools::bench
