// Runs the library's own kernel bodies, with every load and store checked.
#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>

#include "device_memory.h"
#include "driver.h"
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

// A kernel's loads, or its stores. Each of our kernels reads one allocation and writes one.
class Tracker {
 public:
  explicit Tracker(int device) : device_(device) {}

  template <size_t kBytes>
  unsigned char* at(uint64_t address) {
    uint64_t offset = address - start_;
    if (offset >= size_ || size_ - offset < kBytes || offset % kBytes != 0) [[unlikely]] {
      offset = bind({address, kBytes});
    }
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
  [[gnu::noinline]] uint64_t bind(Span span) {
    Allocation& allocation = allocation_of(span, device_);
    if (span.address % span.bytes != 0) {
      refuse(Rule::kMemory, text("a misaligned access of ", span.bytes, " bytes"));
    }
    if (allocation_ != nullptr) refuse(Rule::kMemory, "strays from one allocation into another");
    allocation_ = &allocation;
    start_ = allocation.address;
    size_ = allocation.bytes.size();
    bits_.resize((size_ + 63) / 64);
    return span.address - start_;
  }

  int device_;
  Allocation* allocation_ = nullptr;
  uint64_t start_ = 0;
  size_t size_ = 0;
  std::vector<uint64_t> bits_;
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

  Tracker loads;
  Tracker stores;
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

void declare_accesses(const Op& op, const CheckedAccess& access, bool in_place) {
  Allocation* source = access.loads.allocation();
  Allocation* target = access.stores.allocation();
  if (source == nullptr || target == nullptr) return;
  Footprint read = access.loads.footprint();
  Footprint written = access.stores.footprint();
  if (source == target && !in_place && read.overlaps(written)) {
    violation(Rule::kRace, "the kernel's threads write what others of them read");
  }
  source->touch(op, std::move(read), Use::kRead);
  target->touch(op, std::move(written), Use::kWrite);
}

// `workers` counts the threads or blocks among which the body shares its work.
template <auto kBody, class Parameters>
Work kernel_work(const char* name, const void* given, int64_t workers) {
  Work work = simple_work([parameters = *static_cast<const Parameters*>(given),
                           workers = std::min(workers, kMostWorkers)](const Op& op) {
    std::byte tile[detail::nccl::kSharedBytes];
    CheckedAccess access{Tracker(op.device), Tracker(op.device), tile};
    for (int64_t worker = workers; worker-- > 0;) kBody(parameters, worker, workers, access);
    declare_accesses(op, access, is_in_place(parameters));
  });
  work.name = name;
  return work;
}

Work work_of(std::string_view name, const void* parameters, int64_t blocks) {
  using namespace detail::nccl;
  const int64_t threads = blocks * kBlockThreads;
  if (name == kCopyKernel) {
    return kernel_work<copy_body<CheckedAccess>, CopyParameters>(kCopyKernel, parameters, threads);
  }
  if (name == kTransposeKernel) {
    return kernel_work<transpose_body<CheckedAccess>, TransposeParameters>(kTransposeKernel,
                                                                           parameters, blocks);
  }
  if (name == kConvertKernel) {
    return kernel_work<convert_body<CheckedAccess>, ConvertParameters>(kConvertKernel, parameters,
                                                                       threads);
  }
  return kernel_work<fold_body<CheckedAccess>, FoldParameters>(kFoldKernel, parameters, threads);
}

void launch(const Function& function, const void* parameters, int64_t blocks,
            const StreamPtr& stream) {
  if (function.device != stream->device) {
    refuse(Rule::kContext, "the function was loaded for another device", CUDA_ERROR_INVALID_HANDLE);
  }
  ++device_at(stream->device).counters.kernels;
  enqueue(stream, work_of(function.name, parameters, blocks));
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
    constexpr std::string_view kNames[] = {detail::nccl::kCopyKernel,
                                           detail::nccl::kTransposeKernel,
                                           detail::nccl::kConvertKernel, detail::nccl::kFoldKernel};
    const auto* known = std::find(std::begin(kNames), std::end(kNames), name);
    if (known == std::end(kNames)) throw Refusal{CUDA_ERROR_NOT_FOUND};
    *function =
        forever<Kernels>().functions.add(std::make_shared<Function>(Function{device, *known}));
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
