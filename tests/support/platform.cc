#include "support/platform.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <system_error>

#include "base/socket.h"
#include "base/status.h"
#include "funcol/process_group/store.h"
#ifdef FUNCOL_TEST_HAS_NCCL
#include "nccl/cuda_api.h"
#endif

namespace funcol::test {
namespace {

using detail::text;

constexpr int kLargestTaggedWorld = 5;

thread_local Device device_of_thread;

const char* variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? fallback : value;
}

absl::StatusOr<int> count_gpus() {
#ifdef FUNCOL_TEST_HAS_NCCL
  FUNCOL_ASSIGN_OR_RETURN(const detail::nccl::CudaApi* cuda, detail::nccl::CudaApi::load());
  return cuda->device_count;
#else
  return absl::UnimplementedError("this build has no NCCL backend");
#endif
}

absl::Status check_required_gpus(int gpus) {
  int required = 0;
  if (!absl::SimpleAtoi(variable("FUNCOL_REQUIRE_GPUS", "0"), &required) || required < 0) {
    return absl::InvalidArgumentError("FUNCOL_REQUIRE_GPUS must be a count");
  }
  if (gpus >= required) return absl::OkStatus();
  return absl::FailedPreconditionError(
      text("FUNCOL_REQUIRE_GPUS asks for ", required, " GPUs, but there are ", gpus));
}

}  // namespace

std::string_view test_backend() { return variable("FUNCOL_TEST_BACKEND", "shm"); }

int ranks_per_host() {
  if (test_backend() == "net") return 1;
  int ranks = 0;
  const bool split =
      test_backend() != "shm" && absl::SimpleAtoi(variable("FUNCOL_RANKS_PER_HOST", ""), &ranks);
  return split ? ranks : std::numeric_limits<int>::max();
}

bool has_room_for(int ranks) { return !on_gpus() || ranks <= count_gpus().value_or(0); }

Device test_device() { return device_of_thread; }
void set_test_device(Device device) { device_of_thread = device; }

void skip(std::string_view reason) {
  constexpr int kSkipped = 77;
  std::cout << "Skipped: " << reason << std::endl;
  std::_Exit(kSkipped);
}

void skip_without_ipv6_loopback() {
  const absl::Status status = TcpStoreServer::listen({.host = "::1"}).status();
  if (absl::IsUnavailable(status)) skip("this machine has no IPv6 loopback");
}

int reserve_port() {
  detail::SocketAddress address = detail::resolve("127.0.0.1", 0).value().front();
  // Never closed. A server that also sets SO_REUSEADDR can bind the port beside this socket.
  const int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  if (holder < 0 || setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(holder, address.get(), address.length) != 0 ||
      getsockname(holder, address.get(), &address.length) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot reserve a port");
  }
  return address.port();
}

absl::StatusOr<std::vector<std::string>> select_tests(std::vector<std::string> arguments) {
  if (!on_gpus()) return arguments;
  const absl::StatusOr<int> gpus = count_gpus();
  FUNCOL_RETURN_IF_ERROR(check_required_gpus(gpus.value_or(0)));
  if (!gpus.ok()) return absl::NotFoundError(gpus.status().message());

  arguments.emplace_back("~[host]");
  for (int ranks = *gpus + 1; ranks <= kLargestTaggedWorld; ++ranks) {
    const std::string tag = text("[ranks", ranks, "]");
    const std::string reason = text("the tests tagged ", tag, " need more GPUs than ", *gpus);
    if (std::ranges::count(arguments, tag) > 0) return absl::NotFoundError(reason);
    std::cout << "Skipped: " << reason << '\n';
    arguments.push_back("~" + tag);
  }
  return arguments;
}

}  // namespace funcol::test
