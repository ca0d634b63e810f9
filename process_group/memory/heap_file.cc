#include "memory/heap_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <utility>

#include "base/arithmetic.h"
#include "base/asan.h"
#include "base/random.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/thread.h"
#include "memory/fork_snapshots.h"
#include "memory/poisoned_blocks.h"

namespace funcol::detail {
namespace {

// Beside pages of 4 KiB. With larger pages, a huge page has 32 MiB or more, which is too much to
// take for one block; requests for a range of this size then do nothing.
constexpr uint64_t kHugePage = 2 << 20;
// MADV_COLLAPSE. Most systems give shared memory no huge pages by default, but since Linux 6.1 this
// request makes a huge page from a range in which some page is present.
constexpr int kCollapse = 25;
// MADV_POPULATE_WRITE, since Linux 5.14.
constexpr int kPopulate = 23;

// Only under strict accounting can the kernel refuse a page of a memfd when it is first touched.
bool overcommit_is_strict() {
  int mode = 0;
  open_text_file("/proc/sys/vm/overcommit_memory") >> mode;
  return mode == 2;
}

// A huge page can only be mapped at a multiple of its size.
void* map_aligned(int descriptor, uint64_t offset, uint64_t bytes) {
  void* room = mmap(nullptr, bytes + kHugePage, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return room;
  const uint64_t slack = -reinterpret_cast<uintptr_t>(room) % kHugePage;
  std::byte* start = static_cast<std::byte*>(room) + slack;
  if (slack > 0) munmap(room, slack);
  munmap(start + bytes, kHugePage - slack);
  void* mapped = mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE | MAP_FIXED,
                      descriptor, static_cast<off_t>(offset));
  if (mapped == MAP_FAILED) {
    const int error = errno;
    munmap(start, bytes);
    errno = error;
  }
  return mapped;
}

}  // namespace

absl::StatusOr<std::shared_ptr<HeapFile>> HeapFile::create() {
  // Read first, since the read needs a descriptor and the heap may take the last.
  const bool strict_overcommit = overcommit_is_strict();
  FileDescriptor descriptor =
      open_descriptor([] { return memfd_create("funcol-heap", MFD_CLOEXEC); });
  if (!descriptor.valid()) return system_error("cannot create shared memory", errno);
  auto file = std::make_shared<HeapFile>(std::move(descriptor), random_id() | 1, true);
  file->strict_overcommit_ = strict_overcommit;
  FUNCOL_RETURN_IF_ERROR(file->grow_to_hold(0));
  FUNCOL_RETURN_IF_ERROR(file->reserve(0, sizeof(Header)));
  FUNCOL_RETURN_IF_ERROR(file->address_of(0).status());
  file->header().id = file->id();
  file->owner_lock_.emplace(file->descriptor(), kOwnerLock);
  return file;
}

absl::StatusOr<uint64_t> HeapFile::read_id(const FileDescriptor& descriptor) {
  uint64_t id = 0;
  if (pread(descriptor.get(), &id, sizeof(id), offsetof(Header, id)) == sizeof(id)) return id;
  return absl::UnavailableError("cannot read another rank's shared memory");
}

absl::StatusOr<std::shared_ptr<HeapFile>> HeapFile::open(FileDescriptor descriptor, uint64_t id) {
  auto file = std::make_shared<HeapFile>(std::move(descriptor), id, false);
  FUNCOL_RETURN_IF_ERROR(file->address_of(0).status());
  return file;
}

HeapFile::HeapFile(FileDescriptor descriptor, uint64_t id, bool owned)
    : descriptor_(std::move(descriptor)), id_(id), owned_(owned) {
  ForkSnapshots::instance().add_heap(this);
}

HeapFile::~HeapFile() {
  // A forked child does not know which of the addresses its parent had poisoned.
  if (inherited()) return;
  ForkSnapshots::instance().remove_heap(this);
  for (int zone = 0; zone < kZones; ++zone) {
    const uint64_t bytes = zone_end(zone) - zone_start(zone);
    if (is_mapped(zone)) munmap(*address_of(zone_start(zone), bytes), bytes);
  }
}

int HeapFile::zone_of(uint64_t offset) {
  return static_cast<int>(std::bit_width(offset / kFirstZoneBytes));
}

absl::StatusOr<std::byte*> HeapFile::address_of(uint64_t offset, uint64_t bytes) {
  const int zone = zone_of(offset);
  const uint64_t start = zone_start(zone);
  std::byte* base = zones_[zone].load(std::memory_order_acquire);
  if (base == nullptr) [[unlikely]] {
    const uint64_t length = zone_end(zone) - start;
    void* mapped = map_aligned(descriptor(), start, length);
    if (mapped == MAP_FAILED) {
      return system_error(text("cannot map ", length, " bytes of shared memory"), errno);
    }
    // A core dump would fill in every hole of the file.
    madvise(mapped, length, MADV_DONTDUMP);
    if (zones_[zone].compare_exchange_strong(base, static_cast<std::byte*>(mapped),
                                             std::memory_order_acq_rel)) {
      base = static_cast<std::byte*>(mapped);
    } else {
      munmap(mapped, length);
    }
  }
  if (bytes > 0 && under_asan())
    PoisonedBlocks::instance().unpoison(base + (offset - start), bytes);
  return base + (offset - start);
}

absl::StatusOr<BlockHeader*> HeapFile::block_at(uint64_t offset) {
  FUNCOL_ASSIGN_OR_RETURN(std::byte * start, address_of(offset, sizeof(BlockHeader)));
  return reinterpret_cast<BlockHeader*>(start);
}

void HeapFile::drop_hold(uint64_t offset, BlockHeader* block) {
  if (block->holders.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  std::atomic<uint64_t>& returned = header().returned;
  uint64_t top = returned.load(std::memory_order_relaxed);
  do {
    if (top == kOwnerDied) return discard(offset, block->extent);
    block->next_returned = top;
  } while (!returned.compare_exchange_weak(top, offset, std::memory_order_release,
                                           std::memory_order_relaxed));
}

void HeapFile::free_returned_blocks() {
  uint64_t offset = header().returned.exchange(kOwnerDied, std::memory_order_acquire);
  while (offset != 0 && offset != kOwnerDied) {
    const absl::StatusOr<BlockHeader*> block = block_at(offset);
    if (!block.ok()) return;
    const uint64_t next = (*block)->next_returned;
    discard(std::exchange(offset, next), (*block)->extent);
  }
}

bool HeapFile::begin_reading() {
  if ((readers_.fetch_add(1, std::memory_order_relaxed) & kClosed) == 0) return true;
  end_reading();
  return false;
}

bool HeapFile::close_to_readers() {
  return (readers_.fetch_or(kClosed, std::memory_order_acquire) & ~kClosed) == 0;
}

bool HeapFile::remap(uint64_t offset, uint64_t bytes, bool shared) {
  // Map elsewhere and then move the mapping, since a failed MAP_FIXED can leave a hole.
  void* made = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    (shared ? MAP_SHARED : MAP_PRIVATE) | MAP_NORESERVE, descriptor(),
                    static_cast<off_t>(offset));
  if (made == MAP_FAILED) return false;
  madvise(made, bytes, MADV_DONTDUMP);
  if (mremap(made, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, *address_of(offset)) !=
      MAP_FAILED) {
    return true;
  }
  munmap(made, bytes);
  return false;
}

void HeapFile::prefer_huge_page_around(uint64_t offset) {
  madvise(*address_of(offset - offset % kHugePage), kHugePage, kCollapse);
}

void HeapFile::commit(uint64_t offset, uint64_t bytes) {
  for (uint64_t at = round_up(offset, kHugePage); at + kHugePage <= offset + bytes;
       at += kHugePage) {
    std::byte* page = *address_of(at);
    madvise(page, 1, kPopulate);
    if (madvise(page, kHugePage, kCollapse) != 0) break;
  }
  madvise(*address_of(offset), bytes, kPopulate);
}

absl::Status HeapFile::grow_to_hold(int zone) {
  const uint64_t bytes = zone_end(zone);
  if (bytes <= file_bytes_) return absl::OkStatus();
  // Going past this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    return absl::ResourceExhaustedError(
        text("shared memory needs a file size limit (ulimit -f) of ", bytes, " bytes or more"));
  }
  if (ftruncate(descriptor(), static_cast<off_t>(bytes)) != 0) {
    return system_error(text("cannot grow shared memory to ", bytes, " bytes"), errno);
  }
  file_bytes_ = bytes;
  return absl::OkStatus();
}

absl::Status HeapFile::reserve(uint64_t offset, uint64_t bytes) {
  if (!strict_overcommit_) return absl::OkStatus();
  // An interrupted fallocate undoes its work, so under a fast timer it would never finish.
  const SignalsBlocked uninterrupted;
  while (fallocate(descriptor(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) {
      return system_error(text("cannot reserve ", bytes, " bytes of shared memory"), errno);
    }
  }
  return absl::OkStatus();
}

void HeapFile::discard(uint64_t offset, uint64_t bytes) {
  fallocate(descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

}  // namespace funcol::detail
