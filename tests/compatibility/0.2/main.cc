// A program that uses what release 0.2 adds to the API, as a user would.
#include <funcol/funcol.h>

#include <iostream>

namespace {

// Without a GPU, each call says what is missing.
bool use_device_cache() {
  const funcol::Device gpu = funcol::Device::cuda(0);
  const absl::Status limited = funcol::set_device_cache_limit(gpu, 1 << 20);
  const absl::Status released = funcol::release_device_cache(gpu);
  const absl::StatusOr<funcol::DeviceMemoryStats> stats = funcol::device_memory_stats(gpu);
  if (!stats.ok()) {
    return absl::IsFailedPrecondition(stats.status()) && limited == stats.status() &&
           released == stats.status();
  }
  return limited.ok() && released.ok() && stats->bytes_cached == 0 && stats->cache_limit == 1 << 20;
}

}  // namespace

int main() {
  const bool works = use_device_cache();
  std::cout << "The API of 0.2 " << (works ? "works" : "does not work") << ".\n";
  return works ? 0 : 1;
}
