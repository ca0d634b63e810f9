// The host's loops for each instruction set, and its threads.
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <tuple>

#include "host/host.h"
#include "host/loops.h"
#include "model.h"
#include "support/catch.h"
#include "support/float_modes.h"

extern "C" void omp_set_num_threads(int count);

namespace funcol::test {
namespace {

using namespace detail;

template <class T>
std::byte* raw(std::vector<T>& values) {
  return reinterpret_cast<std::byte*>(values.data());
}

float value_of(int code, DType format) {
  const int fraction_bits = format == DType::kFloat8E4M3 ? 3 : 2;
  const int one = 1 << fraction_bits;
  const int exponent = (code & 0x7f) / one;
  const int bias = 64 / one - 1;
  const double size = std::ldexp((exponent > 0 ? one : 0) + code % one,
                                 std::max(exponent, 1) - bias - fraction_bits);
  return (code & 0x7f) == 0x7f ? NAN : static_cast<float>(code < 0x80 ? size : -size);
}

bool same_float(float left, float right) {
  return std::isnan(left) ? std::isnan(right)
                          : std::bit_cast<int>(left) == std::bit_cast<int>(right);
}

TEST_CASE("Every instruction set encodes and decodes as the scalar rules do", "[host]") {
  const host::Loops& loops = *GENERATE(from_range(host::runnable_loops()));
  const DType dtype = GENERATE(DType::kFloat16, DType::kBFloat16);
  // These put values on each boundary between codes, just beside it, and anywhere.
  const float factor = GENERATE(1.0F, 0x1.000002p0F, 0x1.fffffep-1F, 0.3F);
  CAPTURE(loops.instructions, dtype, factor);
  // Every 16-bit value, and a tail.
  std::vector<uint16_t> halves(65536 + 7);
  for (size_t at = 0; at < halves.size(); ++at) halves[at] = static_cast<uint16_t>(at);
  const auto count = std::ssize(halves);
  const auto widen = dtype == DType::kFloat16 ? widen_float16 : widen_bfloat16;
  std::vector<uint8_t> codes(65536 / 32 * 33);
  std::vector<float> floats(count);
  int wrong = 0;

  int32_t largest = 0;
  loops.find_largest({raw(halves) + 2 * 0x8000, dtype, 0x3c05, &largest});
  CHECK(std::bit_cast<float>(largest) == widen(0x3c04));

  for (const DType format : {DType::kFloat8E4M3, DType::kFloat8E5M2}) {
    const bool is_e4m3 = format == DType::kFloat8E4M3;
    loops.encode({raw(halves), dtype, count, nullptr, format, raw(codes), nullptr}, factor);
    loops.decode({raw(codes), format, count, raw(floats), DType::kFloat32}, 0);
    for (int64_t at = 0; at < count; ++at) {
      const float value = widen(halves[at]) * factor;
      wrong += codes[at] != (is_e4m3 ? E4m3::narrow(value) : E5m2::narrow(value));
      wrong += !same_float(floats[at], value_of(codes[at], format));
    }
  }

  loops.encode_blocks({raw(halves), dtype, 65536, false, raw(codes)});
  loops.decode({raw(codes), kMxfp8Blocks, 65536, raw(floats), DType::kFloat32}, 33);
  for (int at = 0; at < 65536; ++at) {
    const int32_t scale = E8m0::scale_for(std::bit_cast<int32_t>(std::abs(widen(at | 31))), false);
    const float expected =
        value_of(E4m3::narrow(widen(at) * E8m0::reciprocal(scale)), DType::kFloat8E4M3) *
        E8m0::widen(scale);
    wrong += !same_float(floats[at], expected);
  }
  CHECK(wrong == 0);
}

TEST_CASE("Quantising ignores the thread's floating-point mode", "[host]") {
  // From zero and the subnormals up, with every bit of the fraction in use.
  std::vector<uint32_t> bits(4096);
  for (uint32_t at = 0; at < bits.size(); ++at) bits[at] = at * 20011;
  const auto count = std::ssize(bits);
  const auto quantize = [&] {
    std::vector<uint8_t> codes(count + count / kBlockLength * kBlockBytes);
    std::vector<uint32_t> floats(2 * count);
    StoredScale scale{};
    const auto largest = static_cast<int32_t>(bits.back());
    host::run(Encode{raw(bits), DType::kFloat32, count, &largest, DType::kFloat8E4M3, raw(codes),
                     &scale});
    host::run(Decode{raw(codes), DType::kFloat8E4M3, count, raw(floats), DType::kFloat32});
    host::run(Unscale{reinterpret_cast<float*>(floats.data()), count, 3, {&scale, nullptr}});
    host::run(EncodeBlocks{raw(bits), DType::kFloat32, count, false, raw(codes) + count});
    host::run(Decode{raw(codes) + count, kMxfp8Blocks, count, raw(floats) + count * sizeof(float),
                     DType::kFloat32});
    return std::tuple(codes, floats, std::bit_cast<uint64_t>(scale));
  };
  const auto expected = quantize();
  for (const FloatMode mode : unusual_float_modes()) {
    CAPTURE(mode.name);
    const ScopedFloatMode scope(mode);
    CHECK((quantize() == expected));
    CHECK(scope.is_still_set());
  }
}

TEST_CASE("Every instruction set multiplies few rows by any format", "[host]") {
  using enum DType;
  const host::Loops& loops = *GENERATE(from_range(host::runnable_loops()));
  const DType format =
      GENERATE(kFloat32, kFloat16, kBFloat16, kFloat8E4M3, kFloat8E5M2, kMxfp8Blocks);
  const bool by_columns = GENERATE(true, false) || format == kMxfp8Blocks;
  CAPTURE(loops.instructions, format, by_columns);
  const int64_t k = format == kMxfp8Blocks ? 64 : 71;
  const int64_t n = 39;
  Array x = small_numbers({2, k}, 1);
  const Array w = small_numbers({k, n}, 2);
  const Tensor lines = ok(ok(owned(w).transpose(0, by_columns ? 1 : 0)).contiguous());

  const auto* floats = static_cast<const std::byte*>(lines.data());
  std::vector<std::byte> stored(lines.nbytes());
  Matrices right{stored.data(), format, by_columns ? 1 : n, by_columns ? k : 1};
  if (format == kMxfp8Blocks) {
    loops.encode_blocks({floats, kFloat32, k * n, false, stored.data()});
    right = {stored.data(), format, 33, 66};
  } else if (is_float8(format)) {
    loops.encode({floats, kFloat32, k * n, nullptr, format, stored.data(), nullptr}, 1);
  } else {
    const Tensor cast = ok(lines.to(format));
    std::ranges::copy(ok(cast.bytes()), stored.begin());
  }
  std::vector<float> sums(2 * n, NAN);
  loops.multiply_few_rows({1, 2, n, k, {raw(x.values), kFloat32, k, 1}, right, raw(sums), kFloat32},
                          n);
  CHECK(sums == solve({Problem::Form::kMm, x, w}, small_numbers({2, n}, 0)).result.values);
}

TEST_CASE("A forked child multiplies, although its parent's threads are gone", "[host]") {
  omp_set_num_threads(3);
  const auto multiplies = [](int64_t rows) {
    const std::vector<float> ones(512 * 512, 1);
    const Tensor square = ok(Tensor::from_values<float>(ones, {512, 512}));
    return values_of<float>(ok(mm(square.narrow(0, 0, rows), square))) ==
           std::vector<float>(rows * 512, 512);
  };
  REQUIRE((multiplies(1) && multiplies(64)));
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(multiplies(1) && multiplies(64) ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

}  // namespace
}  // namespace funcol::test
