#include "net/addresses.h"

#include <absl/strings/str_join.h>
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <vector>

#include "base/status.h"
#include "net/bytes.h"

namespace funcol::detail::net {
namespace {

Families family_of(const SocketAddress& address) {
  return address.storage.ss_family == AF_INET ? kIpv4 : kIpv6;
}

struct InterfaceAddress {
  std::string interface;
  bool loopback;
  SocketAddress address;
};

// Link-local addresses are left out: their scope means nothing on another host.
std::vector<InterfaceAddress> list_addresses() {
  std::vector<InterfaceAddress> found;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    SocketAddress address;
    address.length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(address.get(), entry->ifa_addr, address.length);
    const auto* ipv6 = reinterpret_cast<const sockaddr_in6*>(address.get());
    if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr)) continue;
    found.push_back({entry->ifa_name, (entry->ifa_flags & IFF_LOOPBACK) != 0, address});
  }
  freeifaddrs(first);
  return found;
}

void offer(Candidates& candidates, const SocketAddress& address) {
  std::optional<SocketAddress>& place =
      family_of(address) == kIpv4 ? candidates.ipv4 : candidates.ipv6;
  if (!place) place = address;
}

void offer_all_on(Candidates& candidates, const std::string& interface,
                  const std::vector<InterfaceAddress>& all) {
  for (const InterfaceAddress& entry : all) {
    if (entry.interface == interface) offer(candidates, entry.address);
  }
}

// Connecting a datagram socket asks the routing table, and sends nothing.
std::optional<SocketAddress> source_toward(SocketAddress target) {
  const FileDescriptor probe = open_descriptor(
      [&] { return socket(target.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  if (target.port() == 0) target.set_port(1);
  SocketAddress source;
  if (connect(probe.get(), target.get(), target.length) != 0 ||
      getsockname(probe.get(), source.get(), &source.length) != 0) {
    return std::nullopt;
  }
  return source;
}

}  // namespace

absl::StatusOr<Candidates> candidates_on(const std::string& interface) {
  const std::vector<InterfaceAddress> all = list_addresses();
  Candidates candidates;
  offer_all_on(candidates, interface, all);
  if (candidates.families() != 0) return candidates;
  std::set<std::string> others;
  for (const InterfaceAddress& entry : all) others.insert(entry.interface);
  return invalid("no interface ", quote(interface), " is up with an address; this host has ",
                 absl::StrJoin(others, ", "));
}

Candidates candidates_toward(const std::vector<SocketAddress>& addresses) {
  const std::vector<InterfaceAddress> all = list_addresses();
  Candidates candidates;
  std::string interface;
  for (const SocketAddress& target : addresses) {
    const std::optional<SocketAddress> source = source_toward(target);
    const auto entry = std::ranges::find_if(all, [&](const InterfaceAddress& known) {
      return source && !known.loopback && known.address.host_bytes() == source->host_bytes();
    });
    if (entry == all.end()) continue;
    offer(candidates, entry->address);
    candidates.routed |= family_of(entry->address);
    interface = entry->interface;
  }
  offer_all_on(candidates, interface, all);
  return candidates;
}

Candidates any_candidates(Families family) {
  Candidates candidates;
  for (const InterfaceAddress& entry : list_addresses()) {
    if (!entry.loopback && family_of(entry.address) == family) offer(candidates, entry.address);
  }
  return candidates;
}

bool reaches_other_hosts(const SocketAddress& address) {
  return !address.is_loopback() && !interface_of(address).empty();
}

std::string interface_of(const SocketAddress& address) {
  for (const InterfaceAddress& entry : list_addresses()) {
    if (entry.address.host_bytes() == address.host_bytes()) return entry.interface;
  }
  return "";
}

std::string numeric_text(const SocketAddress& address) {
  char words[INET6_ADDRSTRLEN] = {};
  inet_ntop(address.storage.ss_family, address.host_bytes().data(), words, sizeof(words));
  return words;
}

std::string pack_address(const SocketAddress& address) {
  return std::string(address.host_bytes()) +
         Writer().put(static_cast<uint16_t>(address.port())).bytes();
}

SocketAddress unpack_address(std::string_view bytes) {
  Reader reader(bytes);
  SocketAddress address;
  if (bytes.size() == sizeof(in_addr) + sizeof(uint16_t)) {
    address.storage.ss_family = AF_INET;
    address.length = sizeof(sockaddr_in);
    reinterpret_cast<sockaddr_in*>(address.get())->sin_addr = reader.get<in_addr>();
  } else {
    address.storage.ss_family = AF_INET6;
    address.length = sizeof(sockaddr_in6);
    reinterpret_cast<sockaddr_in6*>(address.get())->sin6_addr = reader.get<in6_addr>();
  }
  address.set_port(reader.get<uint16_t>());
  return address;
}

}  // namespace funcol::detail::net
