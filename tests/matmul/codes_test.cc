// The float8 conversions beside CUDA's, which also run on the host.
#include <cuda_fp8.h>

#include <bit>
#include <cmath>
#include <vector>

#include "model.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

float cuda_widen(uint8_t code) {
  __nv_fp8_e4m3 value;
  value.__x = code;
  return static_cast<float>(value);
}

uint8_t cuda_narrow(float value) { return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3); }

// Every finite code, each point halfway between two, and the floats on either side of all those.
std::vector<float> codes_and_boundaries() {
  std::vector<float> values;
  for (uint8_t code = 0; code < 0x7f; ++code) {
    const float exact = cuda_widen(code);
    const float halfway = code == 0x7e ? exact : (exact + cuda_widen(code + 1)) / 2;
    for (const float point : {exact, halfway}) {
      for (const float value :
           {std::nextafter(point, 0.0F), point, std::nextafter(point, 448.0F)}) {
        values.insert(values.end(), {value, -value});
      }
    }
  }
  return values;
}

TEST_CASE("Quantising agrees with CUDA on every code and rounding boundary", "[host]") {
  const std::vector<float> values = codes_and_boundaries();
  const Tensor codes = ok(quantize_float8(
      ok(Tensor::from_values<float>(values, {std::ssize(values)})).wrapped(float8_wrapper())));
  REQUIRE(float8_scale(codes) == 1);
  const absl::Span<const std::byte> bytes = ok(codes.bytes());
  for (size_t at = 0; at < values.size(); ++at) {
    CAPTURE(values[at]);
    REQUIRE(std::to_integer<int>(bytes[at]) == cuda_narrow(values[at]));
  }

  Tensor all = ok(Tensor::empty({256}, DType::kFloat8E4M3)).wrapped(codes.wrapper());
  const absl::Span<std::byte> each = ok(all.mutable_bytes());
  for (int code = 0; code < 256; ++code) each[code] = static_cast<std::byte>(code);
  const std::vector<float> widened = values_of<float>(ok(dequantize_float8(all)));
  for (int code = 0; code < 256; ++code) {
    CAPTURE(code);
    const float expected = cuda_widen(static_cast<uint8_t>(code));
    REQUIRE((std::isnan(expected)
                 ? std::isnan(widened[code])
                 : std::bit_cast<uint32_t>(widened[code]) == std::bit_cast<uint32_t>(expected)));
  }

  const Tensor spoilt =
      ok(quantize_float8(ok(Tensor::from_values<float>({NAN}, {1})).wrapped(float8_wrapper())));
  CHECK(std::to_integer<int>(ok(spoilt.bytes())[0]) == cuda_narrow(NAN));
}

TEST_CASE("A gradient rounds as CUDA's E5M2 does, on every code and rounding boundary", "[host]") {
  const auto widen = [](uint8_t code) {
    __nv_fp8_e5m2 value;
    value.__x = code;
    return static_cast<float>(value);
  };
  constexpr uint8_t kLargestCode = 0x7b;
  std::vector<float> values = {widen(kLargestCode)};
  for (uint8_t code = 0; code < kLargestCode; ++code) {
    for (const float point : {widen(code), (widen(code) + widen(code + 1)) / 2}) {
      for (const float value : {std::nextafter(point, 0.0F), point, std::nextafter(point, 1e9F)}) {
        values.insert(values.end(), {value, -value});
      }
    }
  }
  const Tensor gradient = ok(Tensor::from_values<float>(values, {std::ssize(values), 1}));
  const Tensor one = ok(Tensor::from_values<float>({1}, {1, 1})).wrapped(float8_wrapper());
  const std::vector<float> got = values_of<float>(*ok(mm_adjoint(gradient, gradient, one)).input);
  for (size_t at = 0; at < values.size(); ++at) {
    CAPTURE(values[at]);
    REQUIRE(got[at] == widen(__nv_cvt_float_to_fp8(values[at], __NV_SATFINITE, __NV_E5M2)));
  }
}

TEST_CASE("An MXFP8 block rounds as CUDA does, and clamps above 448", "[host]") {
  const int exponent = GENERATE(-100, -3, 0, 40);
  std::vector<float> values = codes_and_boundaries();
  values.insert(values.end(), {449, 463.9F, 464, 465, -480, 511.9F});
  // Each row is a block whose scale is 2^exponent, and the product picks its first element.
  std::vector<float> blocks;
  for (const float value : values) {
    blocks.insert(blocks.end(), 32, std::ldexp(256.0F, exponent));
    blocks.end()[-32] = std::ldexp(value, exponent);
  }
  std::vector<float> picker(32);
  picker[0] = 1;
  const Tensor weight =
      ok(Tensor::from_values<float>(blocks, {std::ssize(values), 32})).wrapped(mxfp8_wrapper());
  const std::vector<float> got =
      values_of<float>(ok(linear(Tensor::from_values<float>(picker, {32}), weight)));
  for (size_t at = 0; at < values.size(); ++at) {
    CAPTURE(values[at]);
    REQUIRE(got[at] == std::ldexp(cuda_widen(cuda_narrow(values[at])), exponent));
  }
}

}  // namespace
}  // namespace funcol::test
