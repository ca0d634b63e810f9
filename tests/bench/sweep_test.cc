// The parts of the benchmark that need no ranks.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <sstream>

#include "bench/sweep_flags.h"
#include "bench/sweep_row.h"
#include "bench/values.h"
#include "kernels/fold.h"
#include "support/catch.h"
#include "workload/array.h"
#include "workload/float_format.h"

namespace funcol::tools::bench {
namespace {

std::vector<int64_t> sizes_in(const SweepFlags& sweep, int ranks) {
  const absl::StatusOr<std::vector<SweepPoint>> points = sweep_points(sweep, ranks);
  REQUIRE_OK(points.status());
  std::vector<int64_t> sizes;
  for (const SweepPoint& point : *points) sizes.push_back(point.bytes());
  return sizes;
}

std::string squeezed(const std::string& line) {
  std::istringstream words(line);
  std::string result;
  for (std::string word; words >> word;) result.append(result.empty() ? "" : " ").append(word);
  return result;
}

std::vector<float> input_of(const SweepPoint& point, int rank, int round = 1) {
  std::vector<float> values(point.input_count());
  fill_input(point, rank, round, {reinterpret_cast<std::byte*>(values.data()), values.size() * 4});
  return values;
}

int64_t wrong_in(const SweepPoint& point, int rank, const std::vector<float>& values) {
  return count_wrong(point, rank, /*round=*/1,
                     {reinterpret_cast<const std::byte*>(values.data()), values.size() * 4});
}

std::vector<float> sum_without(const SweepPoint& point, int absent_rank) {
  std::vector<float> sum(point.input_count());
  for (int rank = 0; rank < point.ranks; ++rank) {
    if (rank == absent_rank) continue;
    const std::vector<float> input = input_of(point, rank);
    std::transform(sum.begin(), sum.end(), input.begin(), sum.begin(), std::plus());
  }
  return sum;
}

Array folded_by_funcol(const SweepPoint& point, const std::vector<Array>& inputs) {
  std::vector<const std::byte*> terms;
  terms.reserve(inputs.size());
  for (const Array& input : inputs) terms.push_back(input.bytes.data());
  Array result = inputs.front();
  detail::fold(point.dtype, point.op, terms, result.bytes.data(), std::ssize(result.bytes));
  return result;
}

// NCCL's sum or average of floats: scales each term first, rounds at each step, and starts at any
// rank.
Array summed_by_nccl(const SweepPoint& point, const std::vector<Array>& inputs, int first_rank) {
  const FloatFormat format = float_format(point.dtype);
  const auto rounded = [&](double value) {
    return decode_float(encode_float(value, format), format);
  };
  const double scale = point.op == ReduceOp::kAvg ? rounded(1.0 / point.ranks) : 1;
  Array result = inputs.front();
  for (int64_t index = 0; index < point.count; ++index) {
    double total = 0;
    for (int turn = 0; turn < point.ranks; ++turn) {
      const Array& input = inputs[(first_rank + turn) % point.ranks];
      total = rounded(total + rounded(decode_float(input.bits(index), format) * scale));
    }
    result.set_bits(index, encode_float(total, format));
  }
  return result;
}

TEST_CASE("sizes take binary units") {
  CHECK(parse_size("-b", "0").value_or(-1) == 0);
  CHECK(parse_size("-b", "1.5k").value_or(-1) == 1536);
  CHECK(parse_size("-b", "64MB").value_or(-1) == 64 << 20);
  CHECK(parse_size("-b", "4GiB").value_or(-1) == int64_t{4} << 30);
  for (const char* bad : {"", "M", "-1", "1.2.3", "8X", "8Kx", "1e3", "nan", "2T"}) {
    CAPTURE(bad);
    CHECK(absl::IsInvalidArgument(parse_size("-b", bad).status()));
  }
}

TEST_CASE("sizes step by a factor or an increment, and parts are rounded down to 16 bytes") {
  using Sizes = std::vector<int64_t>;
  CHECK(sizes_in({.min_bytes = "8", .max_bytes = "511", .step_factor = 4}, 2) == Sizes{8, 32, 128});
  CHECK(sizes_in({.min_bytes = "0", .max_bytes = "20", .step_bytes = "10"}, 2) == Sizes{0, 8, 20});
  CHECK(sizes_in(
            {.collective = "all_gather", .min_bytes = "32", .max_bytes = "128", .step_factor = 2},
            3) == Sizes{0, 48, 96});
  CHECK(sizes_in({.step_factor = std::numeric_limits<int64_t>::max()}, 2) == Sizes{32 << 20});
}

TEST_CASE("all means every choice that the collective can take") {
  CHECK(sizes_in({.op = "all", .root = "all"}, 3).size() == 5);
  CHECK(sizes_in({.collective = "reduce", .dtype = "int8", .op = "all", .root = "all"}, 3).size() ==
        8 * 3);
  CHECK(sizes_in({.collective = "all_gather", .dtype = "all", .op = "all"}, 3).size() == 15);
}

TEST_CASE("a line has the columns and bandwidths of nccl-tests") {
  const auto line = [](Collective collective, std::optional<Measurement> in_place) {
    const SweepPoint point{.collective = collective, .ranks = 4, .count = 250000, .root = 2};
    return squeezed(sweep_line({point, {.seconds = 1e-3, .wrong = 3}, in_place}));
  };
  CHECK(line(Collective::kAllReduce, Measurement{.seconds = 5e-4}) ==
        "1000000 250000 float sum -1 1000.00 1.00 1.50 3 500.00 2.00 3.00 N/A");
  CHECK(line(Collective::kAllToAllSingle, {}) ==
        "4000000 250000 float none -1 1000.00 4.00 3.00 3 N/A N/A N/A N/A");
  CHECK(line(Collective::kBroadcast, {})
            .starts_with("1000000 250000 float none 2 1000.00 1.00 1.00"));
}

TEST_CASE("the check notices a missing term, a shifted result and a NaN") {
  const SweepPoint point{.ranks = GENERATE(2, 9), .count = 90};
  std::vector<float> sum = sum_without(point, -1);
  CHECK(wrong_in(point, 0, sum) == 0);
  for (int absent = 0; absent < point.ranks; ++absent) {
    CHECK(wrong_in(point, 0, sum_without(point, absent)) > 30);
  }
  sum[7] = std::numeric_limits<float>::quiet_NaN();
  CHECK(wrong_in(point, 0, sum) == 1);
  std::rotate(sum.begin(), sum.begin() + point.ranks, sum.end());
  CHECK(wrong_in(point, 0, sum) > 75);
}

TEST_CASE("a reduction passes the check in funcol's arithmetic and in NCCL's, unless damaged") {
  const int ranks = GENERATE(1, 2, 3, 4, 7, 16, 31);
  const bool native = GENERATE(false, true);
  const auto points = sweep_points({.dtype = "all", .op = "all", .native = native}, ranks);
  REQUIRE_OK(points.status());
  for (SweepPoint point : *points) {
    point.count = 100;
    CAPTURE(ranks, native, point.dtype, point.op);
    std::vector<Array> inputs(ranks, Array::zeros(point.dtype, {point.count}));
    for (int rank = 0; rank < ranks; ++rank) {
      fill_input(point, rank, /*round=*/1, absl::MakeSpan(inputs[rank].bytes));
    }
    Array result = folded_by_funcol(point, inputs);
    CHECK(count_wrong(point, 0, 1, result.bytes) == 0);
    const bool rounds = native && point.op == ReduceOp::kAvg && is_real(point.dtype);
    result.set_bits(99, result.bits(99) ^ (rounds ? 16 : 1));
    CHECK(count_wrong(point, 0, 1, result.bytes) == 1);

    // Without `native`, NCCL still makes the sums of every float but float16.
    const bool nccl_sums = point.op == ReduceOp::kSum ? native || point.dtype != DType::kFloat16
                                                      : native && point.op == ReduceOp::kAvg;
    if (!is_real(point.dtype) || !nccl_sums) continue;
    CHECK(count_wrong(point, 0, 1, summed_by_nccl(point, inputs, ranks / 2).bytes) == 0);
  }
}

TEST_CASE("no input is negative or -0, so a result of -0 is wrong") {
  const SweepPoint point{.ranks = 1, .count = 200, .op = GENERATE(ReduceOp::kSum, ReduceOp::kMax)};
  std::vector<float> values = input_of(point, 0);
  CHECK(std::ranges::none_of(values, [](float value) { return std::signbit(value); }));
  const auto zero = std::ranges::find(values, 0.0F);
  REQUIRE(zero != values.end());
  *zero = -0.0F;
  CHECK(wrong_in(point, 0, values) == 1);
}

TEST_CASE("the check reaches each element of a result that is longer than a chunk") {
  const SweepPoint point{.ranks = 5, .count = 40'001};
  std::vector<float> sum = sum_without(point, -1);
  CHECK(wrong_in(point, 0, sum) == 0);
  for (float& value : sum) ++value;
  CHECK(wrong_in(point, 0, sum) == point.count);
}

TEST_CASE("only NCCL's average may be off, and only by a few units in the last place") {
  SweepPoint point{.ranks = 3, .count = 90, .op = ReduceOp::kAvg};
  const auto wrong_if_scaled = [&](float scale) {
    std::vector<float> mean = sum_without(point, -1);
    for (float& value : mean) value = value / 3 * scale;
    return wrong_in(point, 0, mean);
  };
  constexpr float kEpsilon = std::numeric_limits<float>::epsilon();
  CHECK(wrong_if_scaled(1) == 0);
  CHECK(wrong_if_scaled(1 + 2 * kEpsilon) > 80);
  point.native = true;
  CHECK(wrong_if_scaled(1 + 2 * kEpsilon) == 0);
  CHECK(wrong_if_scaled(1 + 8 * kEpsilon) > 80);
  CHECK(wrong_if_scaled(std::numeric_limits<float>::quiet_NaN()) == 90);
}

TEST_CASE("the check notices another rank's data, an earlier call's, and a short result") {
  const SweepPoint point{.collective = Collective::kBroadcast, .ranks = 3, .count = 40, .root = 2};
  CHECK(wrong_in(point, 0, input_of(point, 2)) == 0);
  CHECK(wrong_in(point, 0, input_of(point, 0)) == 40);
  CHECK(wrong_in(point, 0, input_of(point, 2, /*round=*/0)) == 40);
  CHECK(wrong_in(point, 0, {}) == 40);
}

}  // namespace
}  // namespace funcol::tools::bench
