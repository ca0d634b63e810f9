// A library that stands in for both the CUDA driver and NCCL. Every call succeeds at once and moves
// no data, so a program on it spends only funcol's own time.
#pragma once

#include <atomic>
#include <cstdint>

namespace funcol::tools::speed {

// Over all threads. The counters order no memory.
struct StubCounters {
  std::atomic<int64_t> calls = 0;
  std::atomic<int64_t> all_reduces = 0;
};

}  // namespace funcol::tools::speed

extern "C" funcol::tools::speed::StubCounters funcol_stub_counters;
