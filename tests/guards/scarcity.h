#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <string_view>

namespace funcol::test {

// While it lives, this process can have only `allowance` more of a resource: "descriptors",
// "threads", "address-space" in KiB, or "file-size" in KiB.
class Scarcity {
 public:
  Scarcity(std::string_view resource, int64_t allowance);
  Scarcity(const Scarcity&) = delete;
  Scarcity& operator=(const Scarcity&) = delete;
  ~Scarcity();

 private:
  void lower(int limit, rlim_t value);

  int limit_ = -1;
  rlimit previous_{};
};

}  // namespace funcol::test
