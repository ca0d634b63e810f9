// Device memory: addresses that the host cannot dereference, and a history of accesses.
#pragma once

#include "scheduler.h"

namespace funcol::simulator {

// A NaN in float16, and far from any ordinary value in the other types.
inline constexpr unsigned char kPoison = 0xfd;

struct Span {
  uint64_t end() const { return address + bytes; }
  bool overlaps(Span other) const {
    return std::max(address, other.address) < std::min(end(), other.end());
  }

  uint64_t address = 0;
  size_t bytes = 0;
};

enum class Use { kRead, kWrite };

// Bytes of one allocation, as offsets.
struct Footprint {
  bool overlaps(const Footprint& other) const;
  // A bit mask of the footprint's bytes among the 64 that start at 64 * `index`.
  uint64_t word(size_t index) const;

  size_t begin = 0;
  size_t end = 0;
  // Empty if the footprint has every byte from `begin` to `end`. Otherwise the masks, starting with
  // word(`begin` / 64).
  std::vector<uint64_t> bits = {};
};

struct Touch {
  Footprint footprint;
  Use use;
  Moment moment;
  std::string_view call;
};

struct Allocation {
  // Checks the access for races with earlier accesses, and records it.
  void touch(const Op& op, Footprint footprint, Use use);

  uint64_t address = 0;
  int device = 0;
  std::vector<unsigned char> bytes;
  std::vector<Touch> history;
};

inline constexpr int kAnyDevice = -1;

// Refuses a span that is not wholly inside one live allocation of `device`.
Allocation& allocation_of(Span span, int device);
bool is_device_address(uint64_t address);
// The span's bytes, for an op that has already declared the access.
unsigned char* bytes_of(Span span);
// Declares the access, and returns the bytes.
unsigned char* touch(const Op& op, Span span, Use use);

uint64_t allocate(int device, size_t bytes);
void release(uint64_t address);

}  // namespace funcol::simulator
