// Finding the address at which other hosts can reach this host.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/socket.h"

namespace funcol::detail::net {

// A set of address families.
using Families = uint8_t;
inline constexpr Families kIpv4 = 1;
inline constexpr Families kIpv6 = 2;

// What this host could listen on.
struct Candidates {
  Families families() const { return (ipv4 ? kIpv4 : 0) | (ipv6 ? kIpv6 : 0); }
  const std::optional<SocketAddress>& of(Families family) const {
    return family == kIpv4 ? ipv4 : ipv6;
  }

  std::optional<SocketAddress> ipv4;
  std::optional<SocketAddress> ipv6;
  // The families whose address is known to lead to another host.
  Families routed = 0;
};

// An error if the interface has no address.
absl::StatusOr<Candidates> candidates_on(const std::string& interface);
// The candidates on the interface that leads to `addresses`; none if that interface is loopback.
Candidates candidates_toward(const std::vector<SocketAddress>& addresses);
// The candidates on the first interface that is up and has an address of `family`, loopback aside.
Candidates any_candidates(Families family);

// False for a loopback or link-local address, and for one that no running interface has.
bool reaches_other_hosts(const SocketAddress& address);
// Empty if no running interface has the address.
std::string interface_of(const SocketAddress& address);

std::string numeric_text(const SocketAddress& address);

// The host's 4 or 16 bytes, and then the port's 2.
std::string pack_address(const SocketAddress& address);
SocketAddress unpack_address(std::string_view bytes);

}  // namespace funcol::detail::net
