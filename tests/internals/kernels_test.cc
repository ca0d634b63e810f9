#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/hash.h"
#include "funcol/process_group/reduce_op.h"
#include "kernels/conversion.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "support/catch.h"
#include "support/float_modes.h"
#include "support/random_layout.h"

namespace funcol::detail {
namespace {

using test::Bytes;
using test::random_bytes;

// Every finite value comes back, and each midpoint between neighbours goes to the even one.
template <class Half>
void check_rounding(uint16_t infinity) {
  int wrong = 0;
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    const auto low = static_cast<float>(Half{bits});
    const auto gap = bits + 1 < infinity
                         ? static_cast<float>(Half{static_cast<uint16_t>(bits + 1)}) - low
                         : low - static_cast<float>(Half{static_cast<uint16_t>(bits - 1)});
    const float middle = low + gap / 2;
    wrong += Half::from(low).bits != bits;
    wrong += Half::from(-low).bits != (bits | 0x8000);
    wrong += Half::from(std::nextafter(middle, 0.0F)).bits != bits;
    wrong += Half::from(middle).bits != bits + bits % 2;
    wrong += Half::from(std::nextafter(middle, INFINITY)).bits != bits + 1;
  }
  CHECK(wrong == 0);
  CHECK(Half::from(INFINITY).bits == infinity);
  CHECK(std::isinf(static_cast<float>(Half{infinity})));
  CHECK(std::isnan(static_cast<float>(Half::from(NAN))));
}

TEST_CASE("16-bit floats round to nearest, ties to even") {
  CHECK(static_cast<float>(Float16{0x0001}) == 0x1p-24F);
  CHECK(static_cast<float>(Float16{0x3c01}) == 1 + 0x1p-10F);
  CHECK(static_cast<float>(Float16{0x7bff}) == 65504);
  CHECK(static_cast<float>(BFloat16{0xc001}) == -2 - 0x1p-6F);
  check_rounding<Float16>(0x7c00);
  check_rounding<BFloat16>(0x7f80);
}

TEST_CASE("a fold's bits depend on neither the instruction set nor the position") {
  const int ranks = GENERATE(1, 2, 3, 5);
  std::mt19937 random(ranks);
  // Random bits include NaNs, infinities and subnormals; the count is past a block, with a tail.
  constexpr int64_t kCount = 4109;
  for (const DType dtype : kAllDTypes) {
    for (const ReduceOp op : kAllReduceOps) {
      if (!check_reduction(dtype, op).ok()) continue;
      const int64_t size = element_size(dtype);
      std::vector<Bytes> inputs(ranks);
      std::vector<const std::byte*> terms;
      for (Bytes& input : inputs) {
        input = random_bytes(random, kCount * size);
        terms.push_back(input.data());
      }
      Bytes together(kCount * size);
      fold(dtype, op, terms, together.data(), kCount * size);
      Bytes singly(kCount * size);
      for (int64_t index = 0; index < kCount; ++index) {
        fold(dtype, op, terms, &singly[index * size], size, InstructionSet::kBaseline);
        for (const std::byte*& term : terms) term += size;
      }
      CAPTURE(ranks, dtype, op);
      CHECK((together == singly));
    }
  }
}

constexpr DType kRealDTypes[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                 DType::kFloat64};
constexpr int64_t kDigestBytes = 16 * 1031;

// Random bits, after infinities of both signs in each format, whose sum is the processor's own NaN.
Bytes float_terms(int seed) {
  std::mt19937 random(seed);
  Bytes bytes(kDigestBytes);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() & 0xff);
  const uint64_t sign = static_cast<uint64_t>(seed % 2) << 63;
  const uint64_t infinities[] = {sign | 0x7c00ULL << 48, sign | 0x7f80ULL << 48,
                                 sign | 0x7ff0ULL << 48};
  std::memcpy(bytes.data(), infinities, sizeof infinities);
  return bytes;
}

uint64_t digest_of_folds() {
  using enum ReduceOp;
  const Bytes inputs[] = {float_terms(0), float_terms(1), float_terms(2)};
  const std::vector terms = {inputs[0].data(), inputs[1].data(), inputs[2].data()};
  Hash digest;
  const auto add = [&](DType dtype, ReduceOp op) {
    for (const size_t ranks : {2, 3}) {
      std::vector<uint64_t> out(kDigestBytes / 8);
      fold(dtype, op, {terms.data(), ranks}, reinterpret_cast<std::byte*>(out.data()),
           kDigestBytes);
      digest.add_all(out);
    }
  };
  for (const DType dtype : kRealDTypes) {
    for (const ReduceOp op : {kSum, kAvg, kProduct, kMin, kMax}) add(dtype, op);
  }
  add(DType::kComplex64, kProduct);
  add(DType::kComplex128, kProduct);
  return digest.value();
}

uint64_t digest_of_conversions() {
  using enum Conversion::Share;
  constexpr int64_t kCount = kDigestBytes / 8;
  const Bytes input = float_terms(3);
  Hash digest;
  for (const DType from : kRealDTypes) {
    for (const DType to : kRealDTypes) {
      for (const Conversion::Share share : {kWhole, kQuotient, kScaled}) {
        std::vector<uint64_t> out(kCount);
        convert({.from = from, .to = to, .share = share, .divisor = 3, .factor = 0.1}, input.data(),
                reinterpret_cast<std::byte*>(out.data()), kCount);
        digest.add_all(out);
      }
    }
  }
  return digest.value();
}

// Recorded on x86-64. A fused multiply-add, or a processor's own NaN, would change these.
constexpr uint64_t kFoldsDigest = 0xb383712ce9f4dd58;
constexpr uint64_t kConversionsDigest = 0x61b0faf999e98fae;

TEST_CASE("folds and conversions give the same bits on every processor") {
  CHECK(digest_of_folds() == kFoldsDigest);
  CHECK(digest_of_conversions() == kConversionsDigest);
}

TEST_CASE("folds and conversions ignore the thread's floating-point mode, and leave it as it was") {
  for (const test::FloatMode mode : test::unusual_float_modes()) {
    CAPTURE(mode.name);
    const test::ScopedFloatMode scope(mode);
    CHECK(digest_of_folds() == kFoldsDigest);
    CHECK(digest_of_conversions() == kConversionsDigest);
    CHECK(Float16::from(0x1.4p-24F).bits == 1);
    CHECK(Float16::from(-0x1.cp-24F).bits == 0x8002);
    CHECK(scope.is_still_set());
  }
}

TEST_CASE("an average divides by more ranks than its dtype can count") {
  const int8_t term = -1;
  const std::vector terms(200, reinterpret_cast<const std::byte*>(&term));
  int8_t average = 1;
  fold(DType::kInt8, ReduceOp::kAvg, terms, reinterpret_cast<std::byte*>(&average), 1);
  CHECK(average == -1);
}

TEST_CASE("the average of 70000 extreme integers does not overflow") {
  for (const DType dtype : kAllDTypes) {
    if (!is_integer(dtype)) continue;
    const int64_t size = element_size(dtype);
    const uint64_t top_bit = uint64_t{1} << (8 * size - 1);
    for (const uint64_t term : {top_bit - 1, top_bit, top_bit - 1 + top_bit}) {
      const std::vector terms(70000, reinterpret_cast<const std::byte*>(&term));
      uint64_t average = 0;
      fold(dtype, ReduceOp::kAvg, terms, reinterpret_cast<std::byte*>(&average), size);
      CAPTURE(dtype);
      CHECK(average == term);
    }
  }
}

TEST_CASE("any range of one strided stream is copied into another, and nothing else is touched") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 400; ++trial) {
    const int64_t element = int64_t{1} << random() % 4;
    std::vector<int64_t> counts(1 + random() % 3);
    for (int64_t& count : counts) count = 1 + random() % 5;
    counts[random() % counts.size()] = 1 + random() % 150;
    const test::Disorder disorder{.shuffled = trial >= 300,
                                  .gap_bytes = element,
                                  .gap_chance = 0.5,
                                  .backwards_chance = 0.25};
    const test::RandomLayout source(random, element, counts, disorder);
    std::shuffle(counts.begin(), counts.end(), random);
    test::RandomLayout target(random, element, counts, disorder);
    const int64_t from = random() % source.view.bytes;
    const int64_t bytes = random() % (source.view.bytes - from + 1);

    Bytes expected = target.memory;
    const std::vector<int64_t> read = source.places();
    const std::vector<int64_t> written = target.places();
    for (int64_t at = from; at < from + bytes; ++at) {
      expected[written[at]] = source.memory[read[at]];
    }
    if (trial % 3 != 0) {
      copy(Piece::of(source.view), Piece::of(target.view), from, bytes,
           trial % 3 == 1 ? Stores::kCached : Stores::kStreaming);
    } else {
      Bytes flat(bytes);
      pack(Piece::of(source.view), from, bytes, flat.data());
      unpack(flat.data(), Piece::of(target.view), from, bytes);
    }
    CAPTURE(trial);
    REQUIRE((target.memory == expected));
  }
}

TEST_CASE("a streaming copy of long runs writes what an ordinary one does, at any alignment") {
  std::mt19937 random(11);
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t run = 1000 + random() % 4000;
    const int64_t rows = 1 + random() % 4;
    const auto view_in = [&](Bytes& memory, int64_t start, int64_t gap) {
      View view = View::contiguous(&memory[start], run);
      view.repeat(rows, run + gap);
      return view;
    };
    Bytes input = random_bytes(random, rows * (run + 100) + 64);
    Bytes streamed(input.size());
    Bytes cached(input.size());
    const View source = view_in(input, random() % 64, trial % 2 * 100);
    const int64_t start = random() % 64;
    const int64_t gap = trial / 2 % 2 * 99;
    const int64_t from = random() % run;
    const int64_t bytes = random() % (source.bytes - from + 1);
    copy(Piece::of(source), Piece::of(view_in(cached, start, gap)), from, bytes);
    copy(Piece::of(source), Piece::of(view_in(streamed, start, gap)), from, bytes,
         Stores::kStreaming);
    CAPTURE(trial);
    REQUIRE((streamed == cached));
  }
}

TEST_CASE("copy_bytes copies any length between any offsets in a page, and nothing else") {
  std::vector<std::byte> source(16384);
  for (size_t at = 0; at < source.size(); ++at) source[at] = static_cast<std::byte>(at % 251 + 1);
  const int64_t bytes = GENERATE(kShortestStringCopy - 1, kShortestStringCopy, int64_t{8191});
  for (int64_t offset = 0; offset < 4096; offset += 13) {
    std::vector<std::byte> expected(source.size());
    std::vector<std::byte> copied(source.size());
    std::copy_n(&source[7], bytes, &expected[offset]);
    copy_bytes(&copied[offset], &source[7], bytes);
    REQUIRE((copied == expected));
  }
}

TEST_CASE("16-bit folds of every value are those of the plain code") {
  const DType dtype = GENERATE(DType::kFloat16, DType::kBFloat16);
  const ReduceOp op =
      GENERATE(ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kProduct, ReduceOp::kMin, ReduceOp::kMax);
  std::vector<uint16_t> left(1 << 16);
  std::iota(left.begin(), left.end(), 0);
  const int64_t bytes = 2 * std::ssize(left);
  // Near neighbours give ties and carries, and the opposite sign gives zeros and NaNs.
  for (const int distance : {1, 0x80, 0x401, 0x8000, 0x8001}) {
    std::vector<uint16_t> right = left;
    std::ranges::rotate(right, right.begin() + distance);
    const std::byte* const terms[] = {reinterpret_cast<const std::byte*>(left.data()),
                                      reinterpret_cast<const std::byte*>(right.data())};
    Bytes best(bytes);
    Bytes plain(bytes);
    fold(dtype, op, terms, best.data(), bytes);
    fold(dtype, op, terms, plain.data(), bytes, InstructionSet::kBaseline);
    CAPTURE(dtype, op, distance);
    CHECK((best == plain));
  }
}

TEST_CASE("a 16-bit fold of any length works in place, and writes nothing past its end") {
  const DType dtype = GENERATE(DType::kFloat16, DType::kBFloat16);
  const ReduceOp op =
      GENERATE(ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kProduct, ReduceOp::kMin, ReduceOp::kMax);
  const int ranks = GENERATE(1, 2, 3);
  std::mt19937 random(ranks);
  for (int64_t bytes = 0; bytes <= 66; bytes += 2) {
    // With no slack, so that a sanitizer sees a read past the end.
    const Bytes other = random_bytes(random, bytes);
    Bytes best = random_bytes(random, bytes + 32);
    Bytes plain = best;
    std::vector terms(ranks, other.data());
    terms.back() = best.data();
    fold(dtype, op, terms, best.data(), bytes);
    terms.back() = plain.data();
    fold(dtype, op, terms, plain.data(), bytes, InstructionSet::kBaseline);
    CAPTURE(dtype, op, ranks, bytes);
    CHECK((best == plain));
  }
}

TEST_CASE("A large pack of page-sized runs is right from any place, to any alignment") {
  constexpr int64_t kRun = 2048;
  constexpr int64_t kRows = 2100;
  std::vector<uint32_t> matrix(kRows * 2 * kRun / sizeof(uint32_t));
  std::iota(matrix.begin(), matrix.end(), 0);
  const auto* first = reinterpret_cast<const std::byte*>(matrix.data()) + 4;
  View view = View::contiguous(first, kRun);
  view.repeat(kRows, 2 * kRun);
  std::vector<std::byte> expected;
  for (int64_t row = 0; row < kRows; ++row) {
    expected.insert(expected.end(), first + row * 2 * kRun, first + row * 2 * kRun + kRun);
  }
  for (const auto& [from, misalignment] : {std::pair(0, 0), {64, 0}, {0, 16}}) {
    std::vector<std::byte> room(view.bytes + 128);
    std::byte* flat = room.data() + -reinterpret_cast<uintptr_t>(room.data()) % 64 + misalignment;
    pack(Piece::of(view), from, view.bytes - from - 8, flat);
    CHECK(std::memcmp(flat, expected.data() + from, view.bytes - from - 8) == 0);
    CHECK(flat[view.bytes - from - 8] == std::byte{0});
  }
}

}  // namespace
}  // namespace funcol::detail
