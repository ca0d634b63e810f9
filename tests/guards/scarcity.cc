#include "scarcity.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <fstream>

#include "support/checks.h"

namespace funcol::test {
namespace {

// A count, which orders nothing.
std::atomic<int64_t> threads_allowed{INT64_MAX};

rlim_t limit_leaving_descriptors(int64_t free) {
  for (int number = 0;; ++number) {
    if (fcntl(number, F_GETFD) < 0 && free-- == 0) return number;
  }
}

rlim_t mapped_bytes() {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

}  // namespace

Scarcity::Scarcity(std::string_view resource, int64_t allowance) {
  if (resource == "descriptors") {
    lower(RLIMIT_NOFILE, limit_leaving_descriptors(allowance));
  } else if (resource == "address-space") {
    lower(RLIMIT_AS, mapped_bytes() + (allowance << 10));
  } else if (resource == "file-size") {
    lower(RLIMIT_FSIZE, allowance << 10);
  } else {
    EXPECT(resource == "threads");
    threads_allowed = allowance;
  }
}

Scarcity::~Scarcity() {
  threads_allowed = INT64_MAX;
  if (limit_ >= 0) setrlimit(limit_, &previous_);
}

void Scarcity::lower(int limit, rlim_t value) {
  limit_ = limit;
  EXPECT(getrlimit(limit, &previous_) == 0);
  const rlimit lowered{value, previous_.rlim_max};
  EXPECT(setrlimit(limit, &lowered) == 0);
}

}  // namespace funcol::test

// RLIMIT_NPROC does not bind root, and counts all of a user's processes, so this stands in for it.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved names.
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) noexcept {
  if (funcol::test::threads_allowed-- <= 0) return EAGAIN;
  const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return real(thread, attributes, body, argument);
}
