// The GPU's kernels give the same bits as the host's kernels, and write nothing else.
#include "nccl/kernels.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "base/dtype_dispatch.h"
#include "gpu.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "nccl/gpu.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

using detail::Conversion;
using detail::Piece;
using detail::View;
using detail::nccl::Kernels;
using Bytes = std::vector<std::byte>;

bool is_castable(DType dtype) { return is_floating_point(dtype) && !is_float8(dtype); }

class KernelTest {
 public:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  }

  // Any bits, so that infinities, NaNs and subnormals are among the values.
  Bytes any_bytes(int64_t count) {
    Bytes bytes(count);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    return bytes;
  }

  // A view of `counts`, innermost first, and the size of its memory. A disorderly view has its axes
  // in any order in memory, with gaps, and some axes run backwards.
  std::pair<View, int64_t> lay_out(int64_t element, const std::vector<int64_t>& counts,
                                   bool disorderly) {
    std::vector<size_t> order(counts.size());
    std::iota(order.begin(), order.end(), 0);
    if (disorderly) std::ranges::shuffle(order, random);
    View view = View::contiguous(nullptr, element);
    view.offset = between(0, 3) == 0 ? element : 0;
    std::vector<int64_t> strides(counts.size());
    int64_t extent = element;
    const int64_t margin = view.offset;
    for (const size_t axis : order) {
      const int64_t stride = extent + (disorderly && between(0, 3) == 0 ? 16 : 0);
      const bool backwards = disorderly && between(0, 7) == 0;
      strides[axis] = backwards ? -stride : stride;
      if (backwards) view.offset += (counts[axis] - 1) * stride;
      extent = stride * counts[axis];
    }
    for (size_t axis = 0; axis < counts.size(); ++axis) view.repeat(counts[axis], strides[axis]);
    return {view, margin + extent + element};
  }

  // One or two long axes, often of lengths that allow the widest loads.
  std::vector<int64_t> any_counts() {
    std::vector<int64_t> counts(between(1, 4));
    for (int64_t& count : counts) count = between(1, 3);
    const int64_t multiple = between(0, 1) == 0 ? 1 : 16;
    counts[between(0, std::ssize(counts) - 1)] = between(1, 600 / multiple) * multiple;
    counts[between(0, std::ssize(counts) - 1)] *= between(1, 70);
    return counts;
  }

  // Runs `launch` on copies of `in` and `out` on the GPU, and gives what `out` has become.
  Bytes on_gpu(const Bytes& in, Bytes out,
               absl::FunctionRef<absl::Status(const Kernels&, std::byte*, std::byte*)> launch) {
    using detail::nccl::address;
    const detail::nccl::Gpu& runtime = *ok(detail::nccl::Gpu::get(gpu.device));
    auto* const source = static_cast<std::byte*>(gpu.allocate(std::ssize(in)));
    auto* const target = static_cast<std::byte*>(gpu.allocate(std::ssize(out)));
    gpu.run([&] { return cuda().cuMemcpyHtoDAsync(address(source), in.data(), in.size(), {}); });
    gpu.run([&] { return cuda().cuMemcpyHtoDAsync(address(target), out.data(), out.size(), {}); });
    {
      const detail::nccl::Gpu::Scope scope(runtime);
      ok(launch(runtime.kernels(), source, target));
    }
    gpu.run([&] { return cuda().cuMemcpyDtoHAsync(out.data(), address(target), out.size(), {}); });
    gpu.synchronize({});
    gpu.free(source);
    gpu.free(target);
    return out;
  }

  bool copies_as_host(Bytes in, View source, View target, int64_t target_extent) {
    Bytes expected = any_bytes(target_extent);
    const Bytes got = on_gpu(in, expected, [&](const Kernels& kernels, auto* from, auto* to) {
      source.base = from;
      target.base = to;
      return kernels.copy(source, target, {});
    });
    source.base = in.data();
    target.base = expected.data();
    detail::copy(Piece::of(source), Piece::of(target), 0, target.bytes);
    return got == expected;
  }

  // Either side may be flat, as in packing and unpacking, or neither.
  bool copies_any_layout_as_host(int64_t from, int64_t to, const Conversion& conversion) {
    std::vector<int64_t> counts = any_counts();
    const int64_t flat_side = between(0, 2);
    auto [source, source_extent] = lay_out(from, counts, flat_side != 0);
    if (between(0, 3) == 0) std::ranges::shuffle(counts, random);
    const auto [target, target_extent] = lay_out(to, counts, flat_side != 1);
    source.convert(conversion);
    return copies_as_host(any_bytes(source_extent), source, target, target_extent);
  }

  bool casts_as_host(const Bytes& in, DType from, DType to) {
    View source = View::contiguous(nullptr, std::ssize(in));
    source.convert({from, to});
    return copies_as_host(in, source, View::contiguous(nullptr, source.bytes), source.bytes);
  }

  // The terms are `count` elements each, and `shift` misaligns them and the result.
  bool folds_as_host(DType dtype, ReduceOp op, int term_count, int64_t count, int64_t shift) {
    const int64_t bytes = count * element_size(dtype);
    const int64_t stride = (bytes + 15) / 16 * 16 + shift;
    const Bytes in = any_bytes(stride * term_count);
    Bytes expected = any_bytes(bytes + 16);
    const Bytes got = on_gpu(in, expected, [&](const Kernels& kernels, auto* from, auto* to) {
      using detail::nccl::address;
      return kernels.fold(
          {address(from), stride, address(to + shift), count, term_count, term_count, dtype, op},
          {});
    });
    std::vector<const std::byte*> terms(term_count);
    for (int term = 0; term < term_count; ++term) terms[term] = &in[term * stride];
    detail::fold(dtype, op, terms, &expected[shift], bytes);
    return got == expected;
  }

  void finish() { CHECK_NOTHROW(reset_simulator(1)); }

  const Gpu& gpu = Gpu::of(Device::cuda(0));
  std::mt19937 random{11};
};

}  // namespace

TEST_CASE_METHOD(KernelTest, "copies between any two layouts", "[kernels]") {
  for (int trial = 0; trial < 400; ++trial) {
    const int64_t element = int64_t{1} << between(0, 4);
    CAPTURE(trial, element);
    REQUIRE(copies_any_layout_as_host(element, element, {}));
  }
  finish();
}

TEST_CASE_METHOD(KernelTest, "a copy repeats what has a stride of zero", "[kernels]") {
  for (const auto& [inner, outer] : {std::pair(0, 4), std::pair(4, 0), std::pair(64, 0)}) {
    View source = View::contiguous(nullptr, 4);
    source.repeat(70, inner);
    source.repeat(90, outer);
    CAPTURE(inner, outer);
    CHECK(copies_as_host(any_bytes(70 * 64), source, View::contiguous(nullptr, source.bytes),
                         source.bytes));
  }
  finish();
}

TEST_CASE_METHOD(KernelTest, "casts and shares between any two layouts", "[kernels]") {
  std::vector<std::pair<DType, DType>> pairs;
  for (const DType from : detail::kAllDTypes) {
    if (!is_floating_point(from)) pairs.emplace_back(from, from);
    for (const DType to : detail::kAllDTypes) {
      if (is_castable(from) && is_castable(to)) pairs.emplace_back(from, to);
    }
  }
  for (const auto& [from, to] : pairs) {
    for (int trial = 0; trial < 10; ++trial) {
      const auto share = static_cast<Conversion::Share>(trial % 5);
      CAPTURE(from, to, trial);
      REQUIRE(copies_any_layout_as_host(element_size(from), element_size(to),
                                        {from, to, share, static_cast<int>(between(1, 300))}));
    }
  }
  finish();
}

TEST_CASE_METHOD(KernelTest, "casts of every 16-bit value, and of every tie", "[kernels]") {
  Bytes halves;
  Bytes singles;
  const auto append = [](Bytes& bytes, auto value) {
    bytes.resize(bytes.size() + sizeof(value));
    std::memcpy(&bytes[bytes.size() - sizeof(value)], &value, sizeof(value));
  };
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) append(halves, static_cast<uint16_t>(bits));
  // A tie of either format ends in at least 12 zeros.
  for (uint32_t high = 0; high < 1 << 20; ++high) {
    for (const uint32_t bits : {(high << 12) - 1, high << 12, (high << 12) + 1}) {
      append(singles, bits);
    }
  }
  for (const DType half : {DType::kFloat16, DType::kBFloat16}) {
    for (const DType other : detail::kAllDTypes) {
      if (!is_castable(other)) continue;
      CAPTURE(half, other);
      CHECK(casts_as_host(halves, half, other));
    }
    CHECK(casts_as_host(singles, DType::kFloat32, half));
  }
  finish();
}

TEST_CASE_METHOD(KernelTest, "folds of every dtype and op", "[kernels]") {
  for (const DType dtype : detail::kAllDTypes) {
    for (const ReduceOp op : detail::kAllReduceOps) {
      if (!check_reduction(dtype, op).ok()) continue;
      for (const int term_count : {1, 2, 3, 8, 13}) {
        const int64_t count = between(1, 5000);
        CAPTURE(dtype, op, term_count, count);
        CHECK(folds_as_host(dtype, op, term_count, count, 0));
        CHECK(folds_as_host(dtype, op, term_count, count, element_size(dtype)));
      }
    }
  }
  finish();
}

}  // namespace funcol::test
