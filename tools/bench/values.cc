// Expected results come from the serial reference's recipes and fold. An input's element depends
// only on its place, so a rank checks a chunk at a time and never makes another rank's whole input.
#include "bench/values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/dtype_dispatch.h"
#include "workload/float_format.h"
#include "workload/program/fill.h"
#include "workload/program/fold.h"
#include "workload/program/recipe.h"

namespace funcol::tools::bench {
namespace {

// At each position of a reduction, this many ranks give a small number and the rest the op's
// identity. Results then stay under 128, which every dtype holds exactly in any order of folding.
// Where funcol promises more than NCCL's arithmetic, the numbers are large enough to tell them
// apart.
constexpr int kContributors = 4;
constexpr int kAllSevenBits = 127;
constexpr int64_t kChunkElements = 1 << 14;

uint64_t identity_of(const SweepPoint& point) {
  if (point.op == ReduceOp::kProduct) return 1;
  if (point.op != ReduceOp::kMin && point.op != ReduceOp::kBitAnd) return 0;
  return point.dtype == DType::kBool ? 1 : kAllSevenBits;
}

uint64_t contribution(const SweepPoint& point, uint64_t random) {
  if (point.dtype == DType::kBool) return random % 2;
  if (point.op == ReduceOp::kProduct) return 1 + random % 3;
  const bool adds = point.op == ReduceOp::kSum || point.op == ReduceOp::kAvg;
  if (!point.native && adds && point.dtype == DType::kFloat16) return random % 2048;
  if (!point.native && point.op == ReduceOp::kAvg && !is_real(point.dtype)) return random % 128;
  return random % 32;
}

uint64_t input_bits(const SweepPoint& point, int rank, int64_t index, int round) {
  const uint64_t random = split_mix(split_mix(round, rank), index);
  // Elements that are only moved may hold any bits.
  if (!point.reduces()) return point.dtype == DType::kBool ? random % 2 : random;
  // The contributors at a position are the ranks from (index mod ranks) on.
  const int64_t turn = (rank + point.ranks - index % point.ranks) % point.ranks;
  const uint64_t number = turn < kContributors ? contribution(point, random) : identity_of(point);
  if (!is_real(point.dtype)) return number;
  return encode_float(static_cast<double>(number), float_format(point.dtype));
}

template <class BitsAt>
void write_elements(DType dtype, absl::Span<std::byte> out, BitsAt bits_at) {
  detail::visit_word(dtype, [&]<class Word>(Word) {
    for (size_t offset = 0; offset < out.size(); offset += sizeof(Word)) {
      const auto word = static_cast<Word>(bits_at(offset / sizeof(Word)));
      std::memcpy(&out[offset], &word, sizeof(Word));
    }
  });
}

// The parts of the inputs that make up this rank's result, in order.
std::vector<Piece> pieces_of_result(const SweepPoint& point, int rank) {
  Step step = {.call = point.collective, .op = point.op, .root = point.root};
  for (int from = 0; from < point.ranks; ++from) {
    step.parts.push_back({.peers = {(from + 1) % point.ranks}});
  }
  std::vector<Role> roles(point.ranks, {.inputs = {{point.dtype, {point.input_count()}}}});
  roles[rank].place = rank;
  roles[rank].members.resize(point.ranks);
  std::iota(roles[rank].members.begin(), roles[rank].members.end(), 0);
  std::vector<Piece> pieces = recipes_for(step, roles, rank).value().front().pieces;
  // A reduction folds the same part of every input.
  if (point.reduces()) pieces.resize(1);
  return pieces;
}

// Only the contributors are folded, so the check takes no longer in a larger job.
Array expected_values(const SweepPoint& point, const Piece& chunk, int round) {
  std::vector<Array> terms(point.reduces() ? std::min(kContributors, point.ranks) : 1,
                           Array::zeros(point.dtype, {chunk.length}));
  for (int turn = 0; turn < std::ssize(terms); ++turn) {
    write_elements(point.dtype, absl::MakeSpan(terms[turn].bytes), [&](int64_t in_chunk) {
      const int64_t index = chunk.offset + in_chunk;
      const int rank = point.reduces() ? (index + turn) % point.ranks : chunk.rank;
      return input_bits(point, rank, index, round);
    });
  }
  return point.reduces() ? fold(terms, point.op, point.ranks) : terms.front();
}

// NCCL's average scales each term first. Terms then meet the roundings of 1/n, of the product and
// of three sums; the expected value is rounded once, and one more covers the errors' products.
double relative_tolerance(const SweepPoint& point) {
  const bool rounds_terms = point.native && point.op == ReduceOp::kAvg && is_real(point.dtype) &&
                            !std::has_single_bit(static_cast<unsigned>(point.ranks));
  if (!rounds_terms) return 0;
  return std::ldexp((kContributors + 3) / 2.0, -float_format(point.dtype).mantissa_bits);
}

}  // namespace

void fill_input(const SweepPoint& point, int rank, int round, absl::Span<std::byte> input) {
  write_elements(point.dtype, input,
                 [&](int64_t index) { return input_bits(point, rank, index, round); });
}

int64_t count_wrong(const SweepPoint& point, int rank, int round,
                    absl::Span<const std::byte> result) {
  const int64_t count = point.output_count();
  if (std::ssize(result) != count * element_size(point.dtype)) return std::max<int64_t>(count, 1);
  int64_t wrong = 0;
  for (const Piece& piece : pieces_of_result(point, rank)) {
    for (int64_t done = 0; done < piece.length; done += kChunkElements) {
      const Piece chunk = {.rank = piece.rank,
                           .offset = piece.offset + done,
                           .length = std::min(kChunkElements, piece.length - done)};
      const std::vector<std::byte> expected = expected_values(point, chunk, round).bytes;
      wrong += count_differing(result.first(expected.size()), expected, point.dtype,
                               relative_tolerance(point));
      result.remove_prefix(expected.size());
    }
  }
  return wrong;
}

int64_t count_differing(absl::Span<const std::byte> result, absl::Span<const std::byte> expected,
                        DType dtype, double tolerance) {
  const int64_t size = element_size(dtype);
  if (result.size() != expected.size()) return std::ssize(expected) / size;
  if (result.empty() || std::memcmp(result.data(), expected.data(), result.size()) == 0) return 0;
  const auto close = [&](uint64_t got, uint64_t want) {
    const double wanted = decode_float(want, float_format(dtype));
    return std::abs(decode_float(got, float_format(dtype)) - wanted) <= wanted * tolerance;
  };
  int64_t wrong = 0;
  for (size_t offset = 0; offset < result.size(); offset += size) {
    const uint64_t got = load_bits(&result[offset], size);
    const uint64_t want = load_bits(&expected[offset], size);
    wrong += got == want || (tolerance > 0 && close(got, want)) ? 0 : 1;
  }
  return wrong;
}

}  // namespace funcol::tools::bench
