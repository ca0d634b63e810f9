#include "bench/kernels.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include "base/status.h"
#include "common/gpu.h"
#include "common/printable.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "nccl/gpu.h"
#include "nccl/kernels.h"

namespace funcol::tools::bench {
namespace {

using detail::Piece;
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
            detail::copy(Piece::of(from), Piece::of(to), 0, to.bytes);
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

Task fold(std::string_view name, int64_t bytes, DType dtype, ReduceOp op, int term_count) {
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
      fold("fold_2_float32_max", bytes, kFloat32, kMax, 2),
      fold("fold_2_float16_sum", bytes, kFloat16, kSum, 2),
      fold("fold_8_float16_sum", bytes, kFloat16, kSum, 8),
      fold("fold_3_bfloat16_avg", bytes, kBFloat16, kAvg, 3),
      fold("fold_8_int32_avg", bytes, kInt32, kAvg, 8),
      fold("fold_8_uint8_bor", bytes, kUInt8, kBitOr, 8),
  };
}

// Any bits, so that infinities, NaNs and subnormals are among the values.
Bytes random_bytes(int64_t count, int round) {
  std::mt19937_64 random(count + round);
  Bytes bytes(count);
  for (int64_t at = 0; at < count; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min<int64_t>(sizeof(word), count - at));
  }
  return bytes;
}

int64_t count_differing(const Bytes& result, const Bytes& expected) {
  if (result.size() != expected.size()) return std::ssize(expected);
  return std::transform_reduce(expected.begin(), expected.end(), result.begin(), int64_t{0},
                               std::plus(), std::not_equal_to());
}

// The baseline. The GPU's context must be current.
absl::Status device_copy(const Gpu& gpu, Stream stream, const void* in, std::byte* out,
                         int64_t bytes) {
  return gpu.cuda().check(
      gpu.cuda().cuMemcpyDtoDAsync(address(out), address(in), bytes, native(stream)),
      "cuMemcpyDtoDAsync");
}

absl::StatusOr<std::byte*> writable(Tensor& tensor) {
  FUNCOL_ASSIGN_OR_RETURN(void* const data, tensor.mutable_data());
  return static_cast<std::byte*>(data);
}

}  // namespace

absl::StatusOr<Report> run_kernels(const Harness& harness, int64_t bytes) {
  const DeviceStream device_stream = harness.device_stream;
  FUNCOL_ASSIGN_OR_RETURN(const std::string device, gpu::name_of(device_stream.device));
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(device_stream.device));
  const Gpu::Scope scope(*gpu);
  Bytes host_input = random_bytes(bytes, /*round=*/0);
  FUNCOL_ASSIGN_OR_RETURN(Tensor input,
                          make_tensor(host_input, {bytes}, DType::kUInt8, device_stream));
  FUNCOL_ASSIGN_OR_RETURN(Tensor output, input.clone());
  FUNCOL_ASSIGN_OR_RETURN(std::byte* const in, writable(input));
  FUNCOL_ASSIGN_OR_RETURN(std::byte* const out, writable(output));

  Report report{detail::text("# funcol's kernels on ", printable(device),
                             "\n# Bandwidths count the bytes read and the bytes written.\n",
                             heading(kKernelColumns))};
  std::vector<Json> results;
  for (const Task& task : tasks_of(bytes)) {
    const int64_t moved = task.bytes_read + task.bytes_written;
    const Candidate copying = {
        .call = [&] { return device_copy(*gpu, device_stream.stream, in, out, moved / 2); }};
    Bytes expected(harness.repeats.checks > 0 ? task.bytes_written : 0);
    if (!expected.empty()) {
      FUNCOL_RETURN_IF_ERROR(task.run(nullptr, nullptr, host_input.data(), expected.data()));
    }
    const Candidate launching = {
        .fill = [&](int /*round*/) { return scribble(output, device_stream.stream); },
        .call = [&] { return task.run(gpu, native(device_stream.stream), in, out); },
        .result =
            [&] {
              absl::StatusOr<Bytes> result = read_bytes(output);
              if (result.ok()) result->resize(task.bytes_written);
              return result;
            },
        .count_wrong = [&](const Bytes& result, int) { return count_differing(result, expected); }};
    FUNCOL_ASSIGN_OR_RETURN(const Measurement copy, harness.mean(copying));
    FUNCOL_ASSIGN_OR_RETURN(const Measurement kernel, harness.mean(launching));

    const double ratio = quotient(copy.seconds, kernel.seconds);
    report.wrong += kernel.wrong.value_or(0);
    report.text +=
        table_line(kKernelColumns,
                   {std::string(task.name), std::to_string(moved), decimal(kernel.seconds * 1e6, 1),
                    decimal(bandwidth(moved, kernel), 1), decimal(bandwidth(moved, copy), 1),
                    decimal(ratio, 3), wrong_cell(kernel.wrong)});
    results.push_back(Json::object({{"task", task.name},
                                    {"moved", moved},
                                    {"time_us", kernel.seconds * 1e6},
                                    {"kernel_bw", bandwidth(moved, kernel)},
                                    {"copy_bw", bandwidth(moved, copy)},
                                    {"bandwidth_ratio", ratio}}));
    if (kernel.wrong) results.back().set("wrong", *kernel.wrong);
  }
  report.finish_json({.device = device}, harness.repeats, results);
  return report;
}

absl::StatusOr<Packing> measure_packing(const Harness& harness, int64_t bytes) {
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(harness.device_stream.device));
  const Gpu::Scope scope(*gpu);
  constexpr int64_t kBlocks = 2;
  constexpr int64_t kRowBytes = 1024;
  const int64_t rows = bytes / kBlocks / kRowBytes;
  Packing packing{kBlocks * rows * kRowBytes};
  Bytes original;
  Tensor blocks;
  Tensor view;
  Tensor target;
  std::byte* out = nullptr;
  const auto fill = [&](int round) -> absl::Status {
    view = blocks = target = {};
    original = random_bytes(packing.bytes, round);
    FUNCOL_ASSIGN_OR_RETURN(blocks, make_tensor(original, {kBlocks, rows, kRowBytes}, DType::kUInt8,
                                                harness.device_stream));
    FUNCOL_ASSIGN_OR_RETURN(view, blocks.transpose(0, 1));
    FUNCOL_ASSIGN_OR_RETURN(
        target, Tensor::zeros(blocks.shape(), DType::kUInt8,
                              {harness.device_stream.device, harness.device_stream.stream}));
    FUNCOL_ASSIGN_OR_RETURN(out, writable(target));
    return absl::OkStatus();
  };
  const auto result = [&] { return read_bytes(target); };

  const auto call_contiguous = [&]() -> absl::Status {
    target = {};
    FUNCOL_ASSIGN_OR_RETURN(target, view.contiguous());
    return absl::OkStatus();
  };
  const auto count_mispacked = [&](const Bytes& packed, int /*round*/) {
    Bytes expected(original.size());
    for (int64_t row = 0; row < kBlocks * rows; ++row) {
      const int64_t source_row = row % kBlocks * rows + row / kBlocks;
      std::memcpy(&expected[row * kRowBytes], &original[source_row * kRowBytes], kRowBytes);
    }
    return count_differing(packed, expected);
  };
  const Candidate launching = {
      .fill = fill, .call = call_contiguous, .result = result, .count_wrong = count_mispacked};
  const Candidate copying = {
      .fill = fill,
      .call =
          [&] {
            return device_copy(*gpu, harness.device_stream.stream, blocks.data(), out,
                               packing.bytes);
          },
      .result = result,
      .count_wrong = [&](const Bytes& copy, int) { return count_differing(copy, original); }};
  FUNCOL_ASSIGN_OR_RETURN(packing.kernel, harness.mean(launching));
  FUNCOL_ASSIGN_OR_RETURN(packing.copy, harness.mean(copying));
  return packing;
}

}  // namespace funcol::tools::bench
