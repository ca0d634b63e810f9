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
#include "base/status.h"
#include "workload/float_format.h"
#include "workload/program/fill.h"
#include "workload/program/fold.h"
#include "workload/program/recipe.h"

namespace funcol::tools::bench {
namespace {

// At each position of a reduction, this many ranks give a small number and the rest the op's
// identity. Results then stay under 128, which every dtype holds exactly in any order of folding.
// No number is negative, so no right result is -0. Where funcol promises more than NCCL's
// arithmetic, the numbers are large enough to tell the two apart.
constexpr int kContributors = 4;
constexpr int kAllSevenBits = 127;
constexpr int kLargestNumber = 2047;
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
  if (!point.native && adds && point.dtype == DType::kFloat16) return random % (kLargestNumber + 1);
  if (!point.native && point.op == ReduceOp::kAvg && !is_real(point.dtype)) return random % 128;
  return random % 32;
}

uint64_t random_bits(int rank, int64_t index, int round) {
  return split_mix(split_mix(round, rank), index);
}

// The bits of each whole number that a reduction's input may hold.
std::vector<uint64_t> encode_numbers(DType dtype) {
  std::vector<uint64_t> bits(kLargestNumber + 1);
  for (int number = 0; number <= kLargestNumber; ++number) {
    bits[number] = is_real(dtype) ? encode_float(number, float_format(dtype)) : number;
  }
  return bits;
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

// Elements that are only moved may hold any bits. `out` starts at element `first` of the input.
void write_moved(DType dtype, int rank, int64_t first, int round, absl::Span<std::byte> out) {
  const uint64_t mask = dtype == DType::kBool ? 1 : ~uint64_t{0};
  write_elements(dtype, out,
                 [&](int64_t index) { return random_bits(rank, first + index, round) & mask; });
}

// The parts of the inputs that make up this rank's result, in order.
std::vector<Piece> pieces_of_result(const SweepPoint& point, int rank) {
  const Step step = {.call = point.collective,
                     .op = point.op,
                     .root = point.root,
                     .parts = std::vector<Part>(point.ranks)};
  std::vector<Role> roles(point.ranks, {.inputs = {{point.dtype, {point.input_count()}}}});
  roles[rank].place = rank;
  // In sendrecv, each rank sends to the next.
  roles[rank].arrivals = {{.sender = (rank + point.ranks - 1) % point.ranks}};
  roles[rank].members.resize(point.ranks);
  std::iota(roles[rank].members.begin(), roles[rank].members.end(), 0);
  std::vector<Piece> pieces = recipes_for(step, roles, rank).value().front().pieces;
  // A reduction folds the same part of every input.
  if (point.reduces()) pieces.resize(1);
  return pieces;
}

Array expected_values(const SweepPoint& point, const Piece& chunk, int round) {
  Array values = Array::zeros(point.dtype, {chunk.length});
  if (!point.reduces()) {
    write_moved(point.dtype, chunk.rank, chunk.offset, round, absl::MakeSpan(values.bytes));
    return values;
  }
  // Only the contributors are folded, so the check takes no longer in a larger job.
  std::vector<Array> terms(std::min(kContributors, point.ranks), values);
  const std::vector<uint64_t> encoded = encode_numbers(point.dtype);
  for (int turn = 0; turn < std::ssize(terms); ++turn) {
    write_elements(point.dtype, absl::MakeSpan(terms[turn].bytes), [&](int64_t in_chunk) {
      const int64_t index = chunk.offset + in_chunk;
      return encoded[contribution(point, random_bits((index + turn) % point.ranks, index, round))];
    });
  }
  return fold(terms, point.op, point.ranks);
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
  if (!point.reduces()) return write_moved(point.dtype, rank, /*first=*/0, round, input);
  const std::vector<uint64_t> encoded = encode_numbers(point.dtype);
  write_elements(point.dtype, input, [&](int64_t index) {
    // The contributors at a position are the ranks from (index mod ranks) on.
    const int64_t turn = (rank + point.ranks - index % point.ranks) % point.ranks;
    return encoded[turn < kContributors ? contribution(point, random_bits(rank, index, round))
                                        : identity_of(point)];
  });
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

absl::StatusOr<Bytes> read_joined(absl::Span<const Tensor> tensors) {
  Bytes joined;
  for (const Tensor& tensor : tensors) {
    FUNCOL_ASSIGN_OR_RETURN(const Bytes bytes, read_bytes(tensor));
    joined.insert(joined.end(), bytes.begin(), bytes.end());
  }
  return joined;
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
