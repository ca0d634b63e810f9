#include "bench/kernels.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include "base/deadline.h"
#include "base/status.h"
#include "common/gpu.h"
#include "kernels/copy.h"
#include "kernels/fold.h"

namespace funcol::tools::bench {
namespace {

using detail::Piece;
using detail::View;

// One kernel's work. On the host's site it is done by the host's kernels, which give the reference.
struct Task {
  std::string_view name;
  int64_t bytes_read;
  int64_t bytes_written;
  std::function<absl::Status(Site site, std::byte* in, std::byte* out)> run;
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
          [from = source, to = target](Site site, std::byte* in, std::byte* out) mutable {
            from.base = in;
            to.base = out;
            if (!site.device.is_cpu()) return gpu::copy_kernel(site, from, to);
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
  return {name, term_bytes * term_count, term_bytes, [=](Site site, std::byte* in, std::byte* out) {
            if (!site.device.is_cpu()) {
              return gpu::fold_kernel(site, dtype, op, in, term_count, {out, size_t(term_bytes)});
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
Bytes random_bytes(int64_t count) {
  std::mt19937_64 random(count);
  Bytes bytes(count);
  for (int64_t at = 0; at < count; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min<int64_t>(sizeof(word), count - at));
  }
  return bytes;
}

class Bench {
 public:
  Bench(Site site, const Repeats& repeats) : site_(site), repeats_(repeats) {}

  absl::Status allocate(int64_t bytes) {
    host_input_ = random_bytes(bytes);
    FUNCOL_ASSIGN_OR_RETURN(input_, make_tensor(host_input_, {bytes}, DType::kUInt8, site_));
    FUNCOL_ASSIGN_OR_RETURN(output_, input_.clone());
    return absl::OkStatus();
  }

  absl::StatusOr<KernelRow> measure(const Task& task) {
    FUNCOL_ASSIGN_OR_RETURN(void* const input, input_.mutable_data());
    FUNCOL_ASSIGN_OR_RETURN(void* const output, output_.mutable_data());
    auto* const in = static_cast<std::byte*>(input);
    auto* const out = static_cast<std::byte*>(output);
    KernelRow row{task.name, task.bytes_read + task.bytes_written};
    const absl::Span<std::byte> copied(out, row.bytes / 2);
    const auto launch = [&] { return task.run(site_, in, out); };
    FUNCOL_ASSIGN_OR_RETURN(row.copy_seconds, time([&] { return gpu::copy(site_, in, copied); }));
    FUNCOL_ASSIGN_OR_RETURN(row.kernel.seconds, time(launch));
    if (repeats_.checks == 0) return row;

    Bytes expected(task.bytes_written);
    FUNCOL_RETURN_IF_ERROR(task.run(Site(), host_input_.data(), expected.data()));
    row.kernel.wrong = 0;
    for (int check = 0; check < repeats_.checks; ++check) {
      FUNCOL_RETURN_IF_ERROR(scribble(output_, site_.stream));
      FUNCOL_RETURN_IF_ERROR(launch());
      FUNCOL_ASSIGN_OR_RETURN(Bytes result, read_bytes(output_));
      if (repeats_.corrupt) result.front() ^= std::byte{0x40};
      *row.kernel.wrong += std::transform_reduce(expected.begin(), expected.end(), result.begin(),
                                                 int64_t{0}, std::plus(), std::not_equal_to());
    }
    return row;
  }

 private:
  // Seconds for one of a batch of launches that is waited for once.
  absl::StatusOr<double> time(absl::FunctionRef<absl::Status()> launch) const {
    const auto batch = [&](int count) {
      for (int index = 0; index < count; ++index) FUNCOL_RETURN_IF_ERROR(launch());
      return synchronize(site_);
    };
    FUNCOL_RETURN_IF_ERROR(batch(repeats_.warmups));
    const absl::Duration start = detail::monotonic_now();
    FUNCOL_RETURN_IF_ERROR(batch(repeats_.iterations));
    return absl::ToDoubleSeconds(detail::monotonic_now() - start) / repeats_.iterations;
  }

  Site site_;
  Repeats repeats_;
  Bytes host_input_;
  Tensor input_;
  Tensor output_;
};

}  // namespace

int64_t KernelReport::total_wrong() const {
  int64_t wrong = 0;
  for (const KernelRow& row : rows) wrong += row.kernel.wrong.value_or(0);
  return wrong;
}

absl::StatusOr<KernelReport> measure_kernels(int64_t bytes, const Repeats& repeats) {
  FUNCOL_ASSIGN_OR_RETURN(const Site site, site_on(Device::cuda(0), /*stream=*/1));
  FUNCOL_ASSIGN_OR_RETURN(const std::string device, gpu::name_of(site.device));
  KernelReport report{device, repeats};
  Bench bench(site, repeats);
  FUNCOL_RETURN_IF_ERROR(bench.allocate(bytes));
  for (const Task& task : tasks_of(bytes)) {
    FUNCOL_ASSIGN_OR_RETURN(report.rows.emplace_back(), bench.measure(task));
  }
  return report;
}

}  // namespace funcol::tools::bench
