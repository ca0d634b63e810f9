// libfabric, loaded only by a job that crosses hosts.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "base/socket.h"

// NOLINTBEGIN(readability-identifier-naming): the names are libfabric's.
struct fi_info;
struct fid;
struct fid_cq;
struct fid_domain;
struct fid_ep;
struct fid_eq;
struct fid_fabric;
struct fid_mr;
struct fid_pep;
// NOLINTEND(readability-identifier-naming)

namespace funcol::detail::net {

// Takes a few tenths of a second the first time, and leaves the signal handlers as they were. The
// functions below need it to have succeeded.
absl::Status load_libfabric();

// One of libfabric's transports, at one address of this host.
struct Provider {
  std::string name;
  // Memory must be registered, and the connections are not sockets.
  bool rdma = false;
  SocketAddress address;
};

// How many sends, and how many receives, a connection gives the provider at a time.
inline size_t most_posted(const Provider& provider) { return provider.rdma ? 4 : 16; }

// Such as `libfabric 1.17, provider "net" (TCP), on eth0 (10.0.0.1)`.
std::string describe(const Provider& provider);

Provider tcp_provider(const SocketAddress& address);
// The RDMA device that has `address`. Failing that, and unless `exactly`, the first device that has
// an address of the same family.
std::optional<Provider> find_rdma_provider(const SocketAddress& address, bool exactly);

struct InfoDeleter {
  void operator()(fi_info* info) const;
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

// The provider's description of a connected endpoint that sends and receives messages.
absl::StatusOr<Info> describe_endpoint(const Provider& provider);
Info with_destination(const fi_info& info, const SocketAddress& destination);

// Owns an object of libfabric, such as a fid_ep.
struct ObjectCloser {
  void operator()(void* object) const;
};
template <class Object>
using Owned = std::unique_ptr<Object, ObjectCloser>;

absl::StatusOr<Owned<fid_fabric>> open_fabric(const fi_info& info);

// For a scope, LeakSanitizer ignores what this thread allocates. libfabric 1.17 loses a few bytes
// when an endpoint is bound and when a request is broken, which would fail a user's sanitized
// tests.
class LeaksIgnored {
 public:
  LeaksIgnored();
  LeaksIgnored(const LeaksIgnored&) = delete;
  LeaksIgnored& operator=(const LeaksIgnored&) = delete;
  ~LeaksIgnored();
};

// OK unless `result`, which `function` returned, is negative.
absl::Status check_fabric(const char* function, int64_t result);

// Runs `open`, which stores a new object through its argument, and gives `owner` that object.
template <class Object, class Open>
absl::Status open_into(Owned<Object>& owner, const char* function, Open open) {
  Object* opened = nullptr;
  absl::Status outcome = check_fabric(function, open(&opened));
  if (outcome.ok()) owner.reset(opened);
  return outcome;
}

}  // namespace funcol::detail::net
