#include <algorithm>
#include <functional>

#include "base/arithmetic.h"
#include "base/status.h"
#include "bench/modes.h"
#include "bench/sweep_row.h"
#include "bench/values.h"
#include "common/gpu.h"
#include "common/lent_memory.h"
#include "common/output.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "nccl/gpu.h"
#include "nccl/kernels.h"
#include "workload/program/fill.h"

namespace funcol::tools::bench {
namespace {

using detail::View;
using detail::nccl::address;
using detail::nccl::Gpu;
using detail::nccl::native;

constexpr Column kKernelColumns[] = {
    {"task", -22},         {"moved", 11, "(B)"}, {"time", 9, "(us)"}, {"kernel", 9, "(GB/s)"},
    {"copy", 9, "(GB/s)"}, {"ratio", 6},         {"#wrong", 7}};

// One kernel's work. With a null `gpu`, `run` uses the host's kernels, which give the reference.
struct Task {
  std::string_view name;
  int64_t bytes_read;
  int64_t bytes_written;
  std::function<absl::Status(const Gpu* gpu, CUstream stream, std::byte* in, std::byte* out)> run;
};

// A matrix with `columns` runs of `run` bytes in each row, read column by column.
View by_columns(int64_t bytes, int64_t columns, int64_t run) {
  View view = View::contiguous(nullptr, run);
  view.repeat(bytes / run / columns, columns * run);
  view.repeat(columns, run);
  return view;
}

Task copy_task(std::string_view name, int64_t bytes_read, const View& source, const View& target) {
  return {name, bytes_read, target.bytes,
          [from = source, to = target](const Gpu* gpu, CUstream stream, std::byte* in,
                                       std::byte* out) mutable {
            from.base = in;
            to.base = out;
            if (gpu != nullptr) return gpu->kernels().copy(from, to, stream);
            detail::copy(detail::Piece::of(from), detail::Piece::of(to), 0, to.bytes);
            return absl::OkStatus();
          }};
}

Task pack(std::string_view name, View source, const detail::Conversion& conversion = {}) {
  const int64_t bytes_read = source.bytes;
  source.convert(conversion);
  return copy_task(name, bytes_read, source, View::contiguous(nullptr, source.bytes));
}

Task unpack(std::string_view name, const View& target) {
  return copy_task(name, target.bytes, View::contiguous(nullptr, target.bytes), target);
}

Task fold_task(std::string_view name, int64_t bytes, DType dtype, ReduceOp op, int term_count) {
  const int64_t term_bytes = bytes / term_count / 16 * 16;
  return {name, term_bytes * term_count, term_bytes,
          [=](const Gpu* gpu, CUstream stream, std::byte* in, std::byte* out) {
            if (gpu != nullptr) {
              return gpu->kernels().fold({.terms = address(in),
                                          .term_stride = term_bytes,
                                          .out = address(out),
                                          .count = term_bytes / element_size(dtype),
                                          .term_count = term_count,
                                          .ranks = term_count,
                                          .dtype = dtype,
                                          .op = op},
                                         stream);
            }
            std::vector<const std::byte*> terms(term_count);
            for (int term = 0; term < term_count; ++term) terms[term] = in + term * term_bytes;
            detail::fold(dtype, op, terms, out, term_bytes);
            return absl::OkStatus();
          }};
}

std::vector<Task> tasks_of(int64_t bytes) {
  using enum DType;
  using enum ReduceOp;
  // Elements in a rank's part of a row that is cut for 8 ranks, and so misaligned for wide loads.
  constexpr int64_t kOdd = 6283;
  const View whole = View::contiguous(nullptr, bytes / 32 * 32);
  const View half = View::contiguous(nullptr, whole.bytes / 2);
  return {
      pack("pack_rows_1KiB", by_columns(bytes, 8, 1024)),
      unpack("unpack_rows_1KiB", by_columns(bytes, 8, 1024)),
      pack("pack_odd_rows_32bit", by_columns(bytes, 8, 101 * 4)),
      pack("pack_odd_rows_16bit", by_columns(bytes, 8, kOdd * 2)),
      unpack("unpack_odd_rows_16bit", by_columns(bytes, 8, kOdd * 2)),
      pack("transpose_32bit", by_columns(bytes, 4096, 4)),
      pack("transpose_16bit", by_columns(bytes, 4096, 2)),
      pack("transpose_8bit", by_columns(bytes, 4096, 1)),
      unpack("interleave_8_32bit", by_columns(bytes, 8, 4)),
      pack("cast_float32_bfloat16", whole, {kFloat32, kBFloat16}),
      pack("cast_float32_float16", whole, {kFloat32, kFloat16}),
      pack("cast_bfloat16_float32", half, {kBFloat16, kFloat32}),
      pack("cast_odd_rows", by_columns(bytes, 4, kOdd * 4), {kFloat32, kBFloat16}),
      fold_task("fold_2_float32_max", bytes, kFloat32, kMax, 2),
      fold_task("fold_2_float16_sum", bytes, kFloat16, kSum, 2),
      fold_task("fold_8_float16_sum", bytes, kFloat16, kSum, 8),
      fold_task("fold_3_bfloat16_avg", bytes, kBFloat16, kAvg, 3),
      fold_task("fold_8_int32_avg", bytes, kInt32, kAvg, 8),
      fold_task("fold_8_uint8_bor", bytes, kUInt8, kBitOr, 8),
  };
}

// The kernel is checked against the host's, and the copy against its input if `check_copy` is set.
// The figures' `bytes` is the size of the copy, which reads and writes as much as the task does.
absl::StatusOr<KernelTimes> time_task(const Harness& harness, const Task& task, bool check_copy) {
  const Stream stream = harness.device_stream.stream;
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(harness.device_stream.device));
  const Gpu::Scope scope(*gpu);
  // Any bits, so that infinities, NaNs and subnormals are among the values.
  const int64_t words = detail::divide_up(std::max(task.bytes_read, task.bytes_written), 8);
  Bytes host_input = filled(DType::kUInt64, {words}, Fill::kBits, /*seed=*/0).bytes;
  FUNCOL_ASSIGN_OR_RETURN(LentMemory input, LentMemory::make(host_input, harness.device_stream));
  FUNCOL_ASSIGN_OR_RETURN(LentMemory output, LentMemory::make(host_input, harness.device_stream));
  std::byte* const in = input.data();
  std::byte* const out = output.data();
  // `expected` is what `call` should write at the start of the output.
  const auto measure = [&](const auto& call, absl::Span<const std::byte> expected) {
    Candidate candidate = {.fill = [&](int /*round*/) { return output.scribble(stream); },
                           .call = call};
    if (expected.empty()) return harness.mean(candidate);
    candidate.result = [&] {
      absl::StatusOr<Bytes> result = output.read(stream);
      if (result.ok()) result->resize(expected.size());
      return result;
    };
    candidate.count_wrong = [&](const Bytes& result, int /*round*/) {
      return count_differing(result, expected, DType::kUInt8);
    };
    return harness.mean(candidate);
  };

  KernelTimes times = {(task.bytes_read + task.bytes_written) / 2};
  const auto copy = [&] {
    return gpu->cuda().check(
        gpu->cuda().cuMemcpyDtoDAsync(address(out), address(in), times.bytes, native(stream)),
        "cuMemcpyDtoDAsync");
  };
  FUNCOL_ASSIGN_OR_RETURN(
      times.copy, measure(copy, absl::MakeSpan(host_input).first(check_copy ? times.bytes : 0)));
  Bytes expected(harness.repeats.checks > 0 ? task.bytes_written : 0);
  if (!expected.empty()) {
    FUNCOL_RETURN_IF_ERROR(task.run(nullptr, nullptr, host_input.data(), expected.data()));
  }
  const auto launch = [&] { return task.run(gpu, native(stream), in, out); };
  FUNCOL_ASSIGN_OR_RETURN(times.kernel, measure(launch, expected));
  return times;
}

}  // namespace

absl::StatusOr<Report> run_kernels(const Harness& harness, int64_t bytes) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string device, gpu::name_of(harness.device_stream.device));
  Report report{detail::text("# funcol's kernels on ", printable(device),
                             "\n# Bandwidths count the bytes read and the bytes written.\n",
                             heading(kKernelColumns))};
  std::vector<Json> results;
  for (const Task& task : tasks_of(bytes)) {
    FUNCOL_ASSIGN_OR_RETURN(const KernelTimes times,
                            time_task(harness, task, /*check_copy=*/false));
    const Measurement& kernel = times.kernel;
    const int64_t moved = task.bytes_read + task.bytes_written;
    report.wrong += kernel.wrong.value_or(0);
    report.text +=
        table_line(kKernelColumns,
                   {std::string(task.name), std::to_string(moved), decimal(kernel.seconds * 1e6, 1),
                    decimal(bandwidth(moved, kernel), 1), decimal(bandwidth(moved, times.copy), 1),
                    decimal(times.ratio(), 3), wrong_cell(kernel.wrong)});
    results.push_back(Json::object({{"task", task.name},
                                    {"moved", moved},
                                    {"time_us", kernel.seconds * 1e6},
                                    {"kernel_bw", bandwidth(moved, kernel)},
                                    {"copy_bw", bandwidth(moved, times.copy)},
                                    {"bandwidth_ratio", times.ratio()}}));
    if (kernel.wrong) results.back().set("wrong", *kernel.wrong);
  }
  report.finish_json({.device = device}, harness.repeats, results);
  return report;
}

absl::StatusOr<KernelTimes> measure_packing(const Harness& harness, int64_t bytes) {
  constexpr int64_t kRowBytes = 1024;
  const int64_t rows = bytes / 2 / kRowBytes;
  return time_task(harness, pack("packing", by_columns(2 * rows * kRowBytes, rows, kRowBytes)),
                   /*check_copy=*/true);
}

}  // namespace funcol::tools::bench
