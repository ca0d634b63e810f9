#include "net/staging_pool.h"

#include <rdma/fi_domain.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/status.h"

namespace funcol::detail::net {
namespace {

constexpr size_t kSmallestBuffer = 4096;
constexpr size_t kMostFreeBytes = size_t{256} << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<StagingPool::Buffer>> StagingPool::acquire(int64_t bytes) {
  const size_t size = std::bit_ceil(std::max<size_t>(bytes, kSmallestBuffer));
  if (auto cached = free_.extract(size)) {
    free_bytes_ -= size;
    return std::move(cached.mapped());
  }
  auto buffer = std::make_unique<Buffer>();
  buffer->bytes.resize(size);
  FUNCOL_RETURN_IF_ERROR(open_into(buffer->registration, "fi_mr_reg", [&](fid_mr** opened) {
    return fi_mr_reg(&domain_, buffer->bytes.data(), size, FI_SEND | FI_RECV, 0, ++registrations_,
                     0, opened, nullptr);
  }));
  return buffer;
}

void StagingPool::release(std::unique_ptr<Buffer> buffer) {
  const size_t size = buffer->bytes.size();
  if (free_bytes_ + size > kMostFreeBytes) return;
  free_bytes_ += size;
  free_.emplace(size, std::move(buffer));
}

}  // namespace funcol::detail::net
