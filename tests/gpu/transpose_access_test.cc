// How the transposing kernel's warps use global and shared memory, which decides its speed.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "nccl/kernels.h"
#include "nccl/transpose_body.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::nccl::kBlockThreads;
using detail::nccl::kWarpThreads;
using detail::nccl::TransposeParameters;

// Moves nothing, and notes the worst of what the threads do.
class AccessProfile {
 public:
  template <class T>
  T load(uint64_t /*address*/) {
    narrowest_access = std::min<int>(narrowest_access, sizeof(T));
    loaded_bytes += sizeof(T);
    return {};
  }
  template <class T>
  void store(uint64_t /*address*/, T /*value*/) {
    narrowest_access = std::min<int>(narrowest_access, sizeof(T));
  }
  template <class T>
  T load_shared(int offset) {
    store_shared(offset, T{});
    return {};
  }
  // The hardware serves together the threads whose accesses add up to the 32 banks' width.
  template <class T>
  void store_shared(int offset, T /*value*/) {
    const int words = std::max<int>(sizeof(T) / 4, 1);
    for (int word = offset / 4; word < offset / 4 + words; ++word) {
      std::set<int>& in_bank = words_[{thread_ / (kWarpThreads / words), instruction_, word % 32}];
      in_bank.insert(word);
      most_words_in_bank = std::max<int>(most_words_in_bank, in_bank.size());
    }
    ++instruction_;
  }
  template <class Step>
  void in_each_thread(Step step) {
    words_.clear();
    for (thread_ = 0; thread_ < kBlockThreads; ++thread_) {
      instruction_ = 0;
      step(thread_);
    }
  }

  int narrowest_access = INT32_MAX;
  int most_words_in_bank = 0;
  int64_t loaded_bytes = 0;

 private:
  int thread_ = 0;
  int instruction_ = 0;
  // By group of threads, instruction and bank.
  std::map<std::array<int, 3>, std::set<int>> words_;
};

// Of the first tile, in packing a matrix column by column.
AccessProfile profile_of(int64_t element, int64_t rows, int64_t columns) {
  static TransposeParameters plan;
  detail::nccl::CudaApi recorder;
  recorder.cuLaunchKernel = [](CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
                               unsigned, unsigned, CUstream, void** parameters, void**) {
    plan = *static_cast<TransposeParameters*>(*parameters);
    return CUDA_SUCCESS;
  };
  detail::View source = detail::View::contiguous(nullptr, element);
  source.repeat(rows, columns * element);
  source.repeat(columns, element);
  REQUIRE(detail::nccl::Kernels(recorder)
              .copy(source, detail::View::contiguous(nullptr, source.bytes), {})
              .ok());
  AccessProfile profile;
  detail::nccl::transpose_body(plan, 0, plan.source_tiles.units, profile);
  return profile;
}

}  // namespace

TEST_CASE("a transpose moves words, fills its tiles, and has no bank conflicts", "[kernels]") {
  for (const int element : {1, 2, 4, 8, 16}) {
    for (const int side : {2, 3, 4, 8, 16, 32, 64, 4096}) {
      for (const auto& [rows, columns] : {std::pair(side, 8192), std::pair(8192, side)}) {
        CAPTURE(element, rows, columns);
        const AccessProfile profile = profile_of(element, rows, columns);
        CHECK(profile.most_words_in_bank == 1);
        if (side * element % 4 != 0) continue;
        CHECK(profile.narrowest_access >= 4);
        CHECK(profile.loaded_bytes >= kBlockThreads * detail::nccl::kBytesInFlight);
      }
    }
  }
}

}  // namespace funcol::test
