// Shares each pass among the threads.
#include <algorithm>
#include <mutex>

#include "base/standard_arithmetic.h"
#include "host/host.h"
#include "host/loops.h"
#include "host/parallel.h"

namespace funcol::detail::host {
namespace {

// The pass for only the elements from `begin` to `end`, as far as its values go.
template <class Pass>
Pass part_of(Pass pass, int64_t begin, int64_t end) {
  pass.values += begin * element_size(pass.dtype);
  pass.count = end - begin;
  return pass;
}

}  // namespace

void run(const FindLargest& pass) {
  std::mutex mutex;
  parallel_for(pass.count, 1, [&](int64_t begin, int64_t end) {
    int32_t largest = 0;
    FindLargest part = part_of(pass, begin, end);
    part.largest = &largest;
    runnable_loops()[0]->find_largest(part);
    const std::lock_guard lock(mutex);
    *pass.largest = std::max(*pass.largest, largest);
  });
}

void run(const Encode& pass) {
  const StandardArithmetic arithmetic;
  const float scale = tensor_scale(*pass.largest, pass.format);
  *pass.scale = {1 / scale, scale};
  parallel_for(pass.count, 1, [&](int64_t begin, int64_t end) {
    Encode part = part_of(pass, begin, end);
    part.codes += begin;
    runnable_loops()[0]->encode(part, scale);
  });
}

void run(const EncodeBlocks& pass) {
  parallel_for(pass.count, 1, [&](int64_t begin, int64_t end) {
    EncodeBlocks part = part_of(pass, begin, end);
    part.blocks += begin / kBlockLength * kBlockBytes;
    runnable_loops()[0]->encode_blocks(part);
  });
}

void run(const Decode& pass) {
  parallel_for(pass.count, 1, [&](int64_t begin, int64_t end) {
    Decode part = part_of(pass, begin, end);
    part.codes += pass.format == kMxfp8Blocks ? begin / kBlockLength * kBlockBytes : begin;
    runnable_loops()[0]->decode(part, kBlockBytes);
  });
}

void run(const Unscale& pass) {
  double scale = pass.known;
  for (const StoredScale* stored : pass.stored) scale *= stored != nullptr ? stored->value : 1;
  parallel_for(pass.count, 1, [&](int64_t begin, int64_t end) {
    runnable_loops()[0]->unscale(pass.sums + begin, end - begin, 1 / scale);
  });
}

void run(const AddBias& pass) {
  parallel_for(pass.rows, pass.length, [&](int64_t begin, int64_t end) {
    AddBias part = pass;
    part.sums += begin * pass.length * element_size(pass.dtype);
    part.rows = end - begin;
    runnable_loops()[0]->add_bias(part);
  });
}

void run(const FillOnes& pass) { std::fill_n(pass.ones, pass.count, 1.0F); }

}  // namespace funcol::detail::host
