// Runs the library's own kernel bodies, with every load and store checked.
#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <string_view>
#include <vector>

#include "device_memory.h"
#include "driver.h"
#include "gpu/pass_bodies.h"
#include "nccl/kernel_bodies.h"
#include "nccl/transpose_body.h"

namespace funcol::simulator {
namespace {

using detail::nccl::ConvertParameters;
using detail::nccl::CopyParameters;
using detail::nccl::FoldParameters;
using detail::nccl::kBlockThreads;
using detail::nccl::KernelLayout;
using detail::nccl::TransposeParameters;

// Enough to exercise a body's stride, and few enough to stay in the cache.
constexpr int64_t kMostWorkers = 3;

struct Module {
  int device;
};

struct Function {
  int device;
  std::string_view name;
};

struct Kernels {
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Function> functions;
};

// A kernel's loads from one allocation, or its stores to one.
class Tracker {
 public:
  explicit Tracker(Allocation& allocation)
      : allocation_(&allocation),
        start_(allocation.address),
        size_(allocation.bytes.size()),
        bits_((size_ + 63) / 64) {}

  // Null if the access is misaligned, or not within the allocation.
  template <size_t kBytes>
  unsigned char* at(uint64_t address) {
    const uint64_t offset = address - start_;
    if (offset >= size_ || size_ - offset < kBytes || offset % kBytes != 0) return nullptr;
    bits_[offset / 64] |= ((uint64_t{1} << kBytes) - 1) << offset % 64;
    return allocation_->bytes.data() + offset;
  }

  Allocation* allocation() const { return allocation_; }

  // Valid only once some access has been tracked.
  Footprint footprint() const {
    const auto is_used = [](uint64_t word) { return word != 0; };
    const auto first = std::find_if(bits_.begin(), bits_.end(), is_used);
    const auto last = std::find_if(bits_.rbegin(), bits_.rend(), is_used).base();
    Footprint touched;
    touched.begin = (first - bits_.begin()) * 64 + std::countr_zero(*first);
    touched.end = (last - bits_.begin()) * 64 - std::countl_zero(*(last - 1));
    size_t count = 0;
    for (auto word = first; word != last; ++word) count += std::popcount(*word);
    if (count != touched.end - touched.begin) touched.bits.assign(first, last);
    return touched;
  }

 private:
  Allocation* allocation_;
  uint64_t start_;
  size_t size_;
  std::vector<uint64_t> bits_;
};

// All of a kernel's loads, or its stores, which may be in `most` allocations.
struct Trackers {
  template <size_t kBytes>
  unsigned char* at(uint64_t address) {
    for (Tracker& tracker : all) {
      if (unsigned char* bytes = tracker.at<kBytes>(address)) [[likely]]
        return bytes;
    }
    return add({address, kBytes}).at<kBytes>(address);
  }

  [[gnu::noinline]] Tracker& add(Span span) {
    Allocation& allocation = allocation_of(span, device);
    if (span.address % span.bytes != 0) {
      refuse(Rule::kMemory, text("a misaligned access of ", span.bytes, " bytes"));
    }
    if (all.size() == most) refuse(Rule::kMemory, "strays from one allocation into another");
    return all.emplace_back(allocation);
  }

  int device;
  size_t most;
  std::vector<Tracker> all = {};
};

// A type that is aligned to less than its size takes several accesses, as on a GPU.
struct CheckedAccess {
  template <class T>
  T load(uint64_t address) {
    T value;
    for (size_t at = 0; at < sizeof(T); at += alignof(T)) {
      std::memcpy(reinterpret_cast<std::byte*>(&value) + at, loads.at<alignof(T)>(address + at),
                  alignof(T));
    }
    return value;
  }
  template <class T>
  void store(uint64_t address, T value) {
    for (size_t at = 0; at < sizeof(T); at += alignof(T)) {
      std::memcpy(stores.at<alignof(T)>(address + at), reinterpret_cast<std::byte*>(&value) + at,
                  alignof(T));
    }
  }
  void store_max(uint64_t address, int32_t value) {
    int32_t old = 0;
    std::memcpy(&old, stores.at<sizeof old>(address), sizeof old);
    store(address, std::max(old, value));
  }
  template <class Step>
  void in_each_thread(Step step) {
    for (int thread = kBlockThreads; thread-- > 0;) step(thread);
  }
  template <class T>
  T load_shared(int offset) {
    T value;
    std::memcpy(&value, shared_at(offset, sizeof(T)), sizeof(T));
    return value;
  }
  template <class T>
  void store_shared(int offset, T value) {
    std::memcpy(shared_at(offset, sizeof(T)), &value, sizeof(T));
  }
  std::byte* shared_at(int offset, int bytes) const {
    if (offset < 0 || offset + bytes > detail::nccl::kSharedBytes || offset % bytes != 0) {
      refuse(Rule::kMemory, "an access to shared memory is misaligned or out of bounds");
    }
    return tile + offset;
  }

  Trackers loads;
  Trackers stores;
  std::byte* tile;
};

// Whether each thread overwrites only what it has itself read.
bool is_in_place(const KernelLayout& source, const KernelLayout& target) {
  const auto alike = [](const auto& left, const auto& right) {
    return left.count.value() == right.count.value() && left.stride == right.stride;
  };
  return source.start == target.start && std::ranges::equal(source.axes, target.axes, alike);
}

bool is_in_place(const CopyParameters& copy) { return is_in_place(copy.source, copy.target); }
bool is_in_place(const TransposeParameters& /*transpose*/) { return false; }
bool is_in_place(const ConvertParameters& convert) {
  return is_in_place(convert.source, convert.target);
}

bool is_in_place(const FoldParameters& fold) {
  for (int term = 0; term < fold.term_count; ++term) {
    if (fold.out == fold.terms + term * fold.term_stride) return true;
  }
  return false;
}

template <class Pass>
bool is_in_place(const Pass& /*pass*/) {
  return std::is_same_v<Pass, detail::Unscale> || std::is_same_v<Pass, detail::AddBias>;
}

void declare_accesses(const Op& op, const CheckedAccess& access, bool in_place) {
  for (const Tracker& read : access.loads.all) {
    for (const Tracker& written : access.stores.all) {
      if (read.allocation() == written.allocation() && !in_place &&
          read.footprint().overlaps(written.footprint())) {
        violation(Rule::kRace, "the kernel's threads write what others of them read");
      }
    }
    read.allocation()->touch(op, read.footprint(), Use::kRead);
  }
  for (const Tracker& written : access.stores.all)
    written.allocation()->touch(op, written.footprint(), Use::kWrite);
}

// The body shares its work among kWorkersInBlock workers for each block. It may read kReads
// allocations, and write kWrites.
template <auto kBody, class Parameters, int kWorkersInBlock, size_t kReads = 1, size_t kWrites = 1>
Work kernel_work(const void* given, int64_t blocks) {
  return simple_work([parameters = *static_cast<const Parameters*>(given),
                      workers = std::min(blocks * kWorkersInBlock, kMostWorkers)](const Op& op) {
    std::byte tile[detail::nccl::kSharedBytes];
    CheckedAccess access{{op.device, kReads}, {op.device, kWrites}, tile};
    for (int64_t worker = workers; worker-- > 0;) kBody(parameters, worker, workers, access);
    declare_accesses(op, access, is_in_place(parameters));
  });
}

template <class Pass>
void run_pass(const Pass& pass, int64_t block, int64_t blocks, CheckedAccess& access) {
  detail::gpu::pass_body(pass, detail::gpu::Share<CheckedAccess>{block, blocks, access});
}

using KernelTable = std::map<std::string_view, Work (*)(const void* parameters, int64_t blocks)>;

template <class Pass, size_t kReads, size_t kWrites = 1>
KernelTable::value_type pass_kernel() {
  return {Pass::kKernel, kernel_work<run_pass<Pass>, Pass, 1, kReads, kWrites>};
}

const KernelTable& kernel_table() {
  using namespace detail::nccl;
  static const auto& table = *new KernelTable{
      {kCopyKernel, kernel_work<copy_body<CheckedAccess>, CopyParameters, kBlockThreads>},
      {kTransposeKernel, kernel_work<transpose_body<CheckedAccess>, TransposeParameters, 1>},
      {kConvertKernel, kernel_work<convert_body<CheckedAccess>, ConvertParameters, kBlockThreads>},
      {kFoldKernel, kernel_work<fold_body<CheckedAccess>, FoldParameters, kBlockThreads>},
      pass_kernel<detail::FindLargest, 1>(),
      pass_kernel<detail::Encode, 2, 2>(),
      pass_kernel<detail::EncodeBlocks, 1>(),
      pass_kernel<detail::Decode, 1>(),
      pass_kernel<detail::Unscale, 3>(),
      pass_kernel<detail::AddBias, 2>(),
      pass_kernel<detail::FillOnes, 0>(),
  };
  return table;
}

void launch(const Function& function, const void* parameters, int64_t blocks,
            const StreamPtr& stream) {
  if (function.device != stream->device) {
    refuse(Rule::kContext, "the function was loaded for another device", CUDA_ERROR_INVALID_HANDLE);
  }
  ++device_at(stream->device).counters.kernels;
  Work work = kernel_table().at(function.name)(parameters, blocks);
  work.name = function.name;
  enqueue(stream, work);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  return cuda_call(__func__, [&] {
    admit(current_device());
    *module = forever<Kernels>().modules.add(std::make_shared<Module>(Module{current_device()}));
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return cuda_call(__func__, [&] {
    const int device = forever<Kernels>().modules.at(module, Rule::kContext, "module")->device;
    admit(device);
    const auto known = kernel_table().find(name);
    if (known == kernel_table().end()) throw Refusal{CUDA_ERROR_NOT_FOUND};
    *function = forever<Kernels>().functions.add(
        std::make_shared<Function>(Function{device, known->first}));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned /*shared_bytes*/, CUstream handle, void** parameters,
                        void** /*extra*/) {
  return cuda_call(__func__, [&] {
    const StreamPtr stream = current_stream_of(handle);
    const bool is_line = grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1;
    if (!is_line || grid_x == 0 || grid_x > INT32_MAX || block_x != kBlockThreads ||
        parameters == nullptr) {
      throw Refusal{CUDA_ERROR_INVALID_VALUE};
    }
    launch(*forever<Kernels>().functions.at(function, Rule::kContext, "function"), parameters[0],
           grid_x, stream);
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
