#include "device_memory.h"

#include <map>

namespace funcol::simulator {
namespace {

// No process has anything mapped here, so a host access faults. Addresses are never reused.
constexpr uint64_t kFirstAddress = 0x00d0'0000'0000'0000;
constexpr uint64_t kAlignment = 256;
constexpr uint64_t kGap = 1 << 20;

// Limits on each allocation's history. A touch with gaps needs a bitmap an eighth of its extent.
constexpr size_t kMostTouches = 256;
constexpr int kMostTouchesWithGaps = 16;

struct Memory {
  std::map<uint64_t, Allocation> allocations;
  uint64_t next_address = kFirstAddress;
};

Memory& memory() { return forever<Memory>(); }

const char* verb(Use use) { return use == Use::kWrite ? "writes" : "reads"; }

// Whether any access that would race with `old` would also race with `next`, which follows `old`.
bool supersedes(const Touch& next, const Touch& old) {
  return (next.use == Use::kWrite || old.use == Use::kRead) && next.footprint.bits.empty() &&
         next.footprint.begin <= old.footprint.begin && old.footprint.end <= next.footprint.end;
}

void forget_oldest(std::vector<Touch>& history) {
  const auto has_gaps = [](const Touch& touch) { return !touch.footprint.bits.empty(); };
  if (std::ranges::count_if(history, has_gaps) > kMostTouchesWithGaps) {
    history.erase(std::ranges::find_if(history, has_gaps));
  }
  if (history.size() > kMostTouches) history.erase(history.begin());
}

}  // namespace

uint64_t Footprint::word(size_t index) const {
  if (!bits.empty()) return bits[index - begin / 64];
  uint64_t mask = ~uint64_t{0};
  if (index == begin / 64) mask <<= begin % 64;
  if (index == end / 64) mask &= (uint64_t{1} << end % 64) - 1;
  return mask;
}

bool Footprint::overlaps(const Footprint& other) const {
  const size_t first = std::max(begin, other.begin);
  const size_t last = std::min(end, other.end);
  if (first >= last) return false;
  for (size_t index = first / 64; index * 64 < last; ++index) {
    if ((word(index) & other.word(index)) != 0) return true;
  }
  return false;
}

void Allocation::touch(const Op& op, Footprint footprint, Use use) {
  Touch next{std::move(footprint), use, op.moment, op.name};
  const auto race = std::ranges::find_if(history, [&](const Touch& old) {
    return (use == Use::kWrite || old.use == Use::kWrite) && !op.clock.covers(old.moment) &&
           old.footprint.overlaps(next.footprint);
  });
  if (race != history.end()) {
    violation(Rule::kRace,
              text(verb(use), " bytes ", next.footprint.begin, " to ", next.footprint.end,
                   " of an allocation on device ", device, ", and nothing orders it with ",
                   race->call, ", which ", verb(race->use), " some of them"));
  }
  std::erase_if(history, [&](const Touch& old) {
    return op.clock.covers(old.moment) && supersedes(next, old);
  });
  history.push_back(std::move(next));
  forget_oldest(history);
}

bool is_device_address(uint64_t address) {
  return kFirstAddress <= address && address < memory().next_address;
}

Allocation& allocation_of(Span span, int device) {
  if (!is_device_address(span.address)) refuse(Rule::kMemory, "a pointer is not to device memory");
  const auto above = memory().allocations.upper_bound(span.address);
  Allocation* allocation = above == memory().allocations.begin() ? nullptr : &prev(above)->second;
  if (allocation == nullptr || span.address - allocation->address > allocation->bytes.size()) {
    refuse(Rule::kMemory, "a pointer is to freed memory, or outside any allocation");
  }
  const size_t offset = span.address - allocation->address;
  if (span.bytes > allocation->bytes.size() - offset) {
    refuse(Rule::kMemory, text(span.bytes, " bytes at offset ", offset,
                               " overrun an allocation of ", allocation->bytes.size()));
  }
  if (device != kAnyDevice && allocation->device != device) {
    refuse(Rule::kMemory, text("device ", device, " uses memory of device ", allocation->device));
  }
  return *allocation;
}

unsigned char* bytes_of(Span span) {
  Allocation& allocation = allocation_of(span, kAnyDevice);
  return allocation.bytes.data() + (span.address - allocation.address);
}

unsigned char* touch(const Op& op, Span span, Use use) {
  Allocation& allocation = allocation_of(span, kAnyDevice);
  const size_t offset = span.address - allocation.address;
  allocation.touch(op, {offset, offset + span.bytes}, use);
  return allocation.bytes.data() + offset;
}

uint64_t allocate(int device, size_t bytes) {
  const uint64_t address = memory().next_address;
  memory().next_address += (bytes + kAlignment - 1) / kAlignment * kAlignment + kGap;
  memory().allocations[address] = {address, device, std::vector<unsigned char>(bytes, kPoison), {}};
  device_at(device).bytes_in_use += bytes;
  return address;
}

void release(uint64_t address) {
  const Allocation& allocation = allocation_of({address, 0}, kAnyDevice);
  if (allocation.address != address) refuse(Rule::kMemory, "not the start of an allocation");
  const auto unseen = std::ranges::find_if(
      allocation.history, [](const Touch& old) { return !host_clock().covers(old.moment); });
  if (unseen != allocation.history.end()) {
    violation(Rule::kRace, text("nothing orders it after ", unseen->call, ", which ",
                                verb(unseen->use), " the memory"));
  }
  device_at(allocation.device).bytes_in_use -= allocation.bytes.size();
  memory().allocations.erase(address);
}

}  // namespace funcol::simulator
