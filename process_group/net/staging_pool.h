#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "net/libfabric.h"

namespace funcol::detail::net {

// Registered memory through which an RDMA device sends and receives. Tensors are never registered:
// libfabric caches registrations by address, and does not see the shared heap replace the pages
// at an address, so the device would go on using the old pages.
class StagingPool {
 public:
  struct Buffer {
    std::vector<std::byte> bytes;
    // After the bytes, so that it ends first.
    Owned<fid_mr> registration;
  };

  explicit StagingPool(fid_domain& domain) : domain_(domain) {}

  absl::StatusOr<std::unique_ptr<Buffer>> acquire(int64_t bytes);
  void release(std::unique_ptr<Buffer> buffer);

 private:
  fid_domain& domain_;
  uint64_t registrations_ = 0;
  // By size, which is a power of two.
  std::multimap<size_t, std::unique_ptr<Buffer>> free_;
  size_t free_bytes_ = 0;
};

}  // namespace funcol::detail::net
