// The GPU's kernels give the same bits as the host's kernels, and write nothing else.
#include "nccl/kernels.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "base/dtype_dispatch.h"
#include "gpu.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "nccl/gpu.h"
#include "support/catch.h"
#include "support/random_layout.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

using detail::Conversion;
using detail::Piece;
using detail::View;
using detail::nccl::Kernels;

bool is_castable(DType dtype) { return is_floating_point(dtype) && !is_float8(dtype); }

class KernelTest {
 public:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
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

  // `expected` starts as the target's memory before the copy.
  bool copies_as_host(Bytes in, View source, Bytes expected, View target) {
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

  bool packs_as_host(const Bytes& in, const View& source) {
    return copies_as_host(in, source, random_bytes(random, source.bytes),
                          View::contiguous(nullptr, source.bytes));
  }

  // Either side may be flat, as in packing and unpacking, or neither.
  bool copies_any_layout_as_host(int64_t from, int64_t to, const Conversion& conversion) {
    std::vector<int64_t> counts = any_counts();
    const int64_t flat_side = between(0, 2);
    constexpr Disorder kStrided{
        .shuffled = true, .gap_bytes = 16, .gap_chance = 0.25, .backwards_chance = 0.125};
    RandomLayout source(random, from, counts, flat_side == 0 ? Disorder() : kStrided);
    if (between(0, 3) == 0) std::ranges::shuffle(counts, random);
    const RandomLayout target(random, to, counts, flat_side == 1 ? Disorder() : kStrided);
    source.view.convert(conversion);
    return copies_as_host(source.memory, source.view, target.memory, target.view);
  }

  bool casts_as_host(const Bytes& in, DType from, DType to) {
    View source = View::contiguous(nullptr, std::ssize(in));
    source.convert({from, to});
    return packs_as_host(in, source);
  }

  // The terms are `count` elements each, and `shift` misaligns them and the result.
  bool folds_as_host(DType dtype, ReduceOp op, int term_count, int64_t count, int64_t shift) {
    const int64_t bytes = count * element_size(dtype);
    const int64_t stride = (bytes + 15) / 16 * 16 + shift;
    const Bytes in = random_bytes(random, stride * term_count);
    Bytes expected = random_bytes(random, bytes + 16);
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
    CHECK(packs_as_host(random_bytes(random, 70 * 64), source));
  }
  finish();
}

TEST_CASE_METHOD(KernelTest, "transposes of long, thin and misaligned matrices", "[kernels]") {
  for (int trial = 0; trial < 300; ++trial) {
    // Narrow elements move in words only if everything is a multiple of one.
    const int64_t element = int64_t{1} << between(0, 2);
    const auto usually_whole_words = [&](int64_t most) {
      return 4 * between(1, most) + (between(0, 9) == 0 ? between(1, 3) : 0);
    };
    int64_t rows = usually_whole_words(trial % 2 == 0 ? 2 : 50);
    int64_t columns = usually_whole_words(trial % 2 == 0 ? 2500 : 50);
    if (between(0, 1) == 0) std::swap(rows, columns);
    const int64_t pitch = (columns + usually_whole_words(1)) * element;
    const int64_t matrix = rows * pitch + usually_whole_words(1) * element;
    View strided = View::contiguous(nullptr, element);
    strided.offset = usually_whole_words(1) * element;
    strided.repeat(rows, pitch);
    strided.repeat(columns, element);
    strided.repeat(2, matrix);
    const Bytes memory = random_bytes(random, strided.offset + 2 * matrix);
    CAPTURE(element, rows, columns, pitch, matrix, strided.offset);
    const View flat = View::contiguous(nullptr, strided.bytes);
    if (trial % 4 < 2) {
      REQUIRE(packs_as_host(memory, strided));
    } else {
      REQUIRE(copies_as_host(random_bytes(random, flat.bytes), flat, memory, strided));
    }
  }
  finish();
}

TEST_CASE_METHOD(KernelTest, "a large cast of an odd length is wide up to its last elements",
                 "[kernels]") {
  constexpr int64_t kBytes = 4 * ((1 << 20) + 3);
  CHECK(casts_as_host(random_bytes(random, kBytes), DType::kFloat32, DType::kBFloat16));
  finish();

  static std::vector<std::pair<bool, int64_t>> launches;
  detail::nccl::CudaApi recorder;
  recorder.cuLaunchKernel = [](CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
                               unsigned, unsigned, CUstream, void** parameters, void**) {
    const auto& plan = *static_cast<detail::nccl::ConvertParameters*>(*parameters);
    launches.emplace_back(plan.wide, plan.source.units);
    return CUDA_SUCCESS;
  };
  View source = View::contiguous(nullptr, kBytes);
  source.convert({DType::kFloat32, DType::kBFloat16});
  ok(Kernels(recorder).copy(source, View::contiguous(nullptr, source.bytes), {}));
  CHECK(launches == decltype(launches){{true, 1 << 18}, {false, 3}});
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
    const int shares = is_castable(from) || is_complex(from) ? 6 : 5;
    for (int trial = 0; trial < 2 * shares; ++trial) {
      const auto share = static_cast<Conversion::Share>(trial % shares);
      CAPTURE(from, to, trial);
      REQUIRE(
          copies_any_layout_as_host(element_size(from), element_size(to),
                                    {from, to, share, static_cast<int>(between(1, 300)), -0.3}));
    }
  }
  finish();
}

TEST_CASE("a conversion's grid has a thread for each batch of elements", "[kernels]") {
  static int64_t blocks = 0;
  detail::nccl::CudaApi recorder;
  recorder.cuLaunchKernel = [](CUfunction /*kernel*/, unsigned grid, auto... /*rest*/) {
    blocks = grid;
    return CUDA_SUCCESS;
  };
  const auto elements_per_thread = [&](DType from, DType to, bool aligned) {
    constexpr int64_t kCount = 1 << 20;
    View source = View::contiguous(nullptr, kCount * element_size(from));
    source.offset = aligned ? 0 : element_size(from);
    source.convert({from, to, Conversion::Share::kQuotient, 3});
    ok(Kernels(recorder).copy(source, View::contiguous(nullptr, source.bytes), {}));
    return kCount / (blocks * detail::nccl::kBlockThreads);
  };
  using enum DType;
  // Floats of up to 32 bits take several units at once.
  CHECK(elements_per_thread(kFloat32, kBFloat16, true) == 2 * 4);
  CHECK(elements_per_thread(kFloat32, kBFloat16, false) == 8);
  CHECK(elements_per_thread(kFloat16, kFloat16, true) == 2 * 8);
  // Integers and float64 do so only if the units are wide, and bytes never do.
  CHECK(elements_per_thread(kInt32, kInt32, true) == 2 * 4);
  CHECK(elements_per_thread(kInt32, kInt32, false) == 1);
  CHECK(elements_per_thread(kBool, kBool, true) == 16);
  CHECK(elements_per_thread(kFloat32, kFloat64, true) == 2 * 2);
  CHECK(elements_per_thread(kFloat64, kFloat16, false) == 1);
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

TEST_CASE_METHOD(KernelTest, "a fold of bools takes any byte but zero for true", "[kernels]") {
  constexpr int64_t kCount = 256;
  // The first term has every byte, and the second is all true.
  Bytes in(2 * kCount, std::byte{0x80});
  for (int at = 0; at < kCount; ++at) in[at] = static_cast<std::byte>(at);
  Bytes expected(kCount, std::byte{1});
  expected[0] = {};
  CHECK(expected == on_gpu(in, Bytes(kCount), [&](const Kernels& kernels, auto* from, auto* to) {
          using detail::nccl::address;
          return kernels.fold(
              {address(from), kCount, address(to), kCount, 2, 2, DType::kBool, ReduceOp::kBitAnd},
              {});
        }));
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
        CHECK(folds_as_host(dtype, op, term_count, count, detail::element_alignment(dtype)));
      }
    }
  }
  finish();
}

}  // namespace funcol::test
