// A rank of a job in the comparison. funcol and each MPI are timed and checked by this same code.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "mailbox.h"

namespace funcol::tools::speed {

// The caller's own memory. It starts on a cache line, as a framework's does: copies between buffers
// that malloc has aligned differently can take half as long again.
class AlignedFloats {
 public:
  // Makes the buffer `count` long, and returns it.
  std::span<float> resize(int64_t count) {
    lines_ = std::vector<Line>((count + kLineFloats - 1) / kLineFloats);
    return {reinterpret_cast<float*>(lines_.data()), static_cast<size_t>(count)};
  }

 private:
  static constexpr int kLineFloats = 16;
  struct alignas(kLineFloats * sizeof(float)) Line {
    float values[kLineFloats];
  };

  std::vector<Line> lines_;
};

// The library under test. Each method reports an error by throwing.
class Library {
 public:
  virtual ~Library() = default;

  // Allocates what later calls of `collective` need, given their sizes in elements.
  virtual void set_up(Collective collective, int64_t inputs, int64_t outputs) = 0;
  virtual void write_input(const std::function<void(std::span<float>)>& write) = 0;
  // The timed part. The result stays valid until `free_result`.
  virtual std::span<const float> call() = 0;
  virtual void free_result() {}
};

// Carries out the requests in the Mailbox at `path` until the last. Throws if a result is wrong.
void serve(Library& library, int rank, int ranks, const char* path);

// Loads from each cache line, as a program that uses a result must.
inline void consume(const void* data, int64_t bytes) {
  const auto* first = static_cast<const volatile char*>(data);
  for (int64_t at = 0; at < bytes; at += 64) static_cast<void>(first[at]);
}

}  // namespace funcol::tools::speed
