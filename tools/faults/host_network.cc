#include "faults/host_network.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <string_view>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::tools::faults {
namespace {

constexpr uint32_t kFirstHostAddress = (10 << 24) + (77 << 16) + 1;
constexpr char kHostInterface[] = "link0";
constexpr char kUnusedMac[] = {2, 0x77, 0, 0, 1, 0};
constexpr absl::Duration kLinkUpLimit = absl::Seconds(20);

std::string mac_of(int host) { return absl::StrFormat("02:77:00:00:00:%02x", host + 1); }

// A user other than root may make network namespaces within a user namespace.
absl::Status gain_right_to_make_namespaces() {
  const std::string user = detail::text("0 ", geteuid(), " 1");
  const std::string group = detail::text("0 ", getegid(), " 1");
  if (unshare(CLONE_NEWNET) == 0) return absl::OkStatus();
  if (unshare(CLONE_NEWUSER) != 0) {
    return detail::system_error("cannot make a network or user namespace", errno);
  }
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << user;
  std::ofstream("/proc/self/gid_map") << group;
  return absl::OkStatus();
}

// Runs the lines of `commands` in this process's namespace.
absl::Status run_ip(const std::string& commands) {
  // NOLINTNEXTLINE(bugprone-command-processor): the command is a constant.
  FILE* const input = popen("PATH=$PATH:/usr/sbin:/sbin exec ip -batch -", "we");
  if (input == nullptr) return detail::system_error("cannot run ip", errno);
  std::fputs(commands.c_str(), input);
  if (pclose(input) == 0) return absl::OkStatus();
  return absl::UnavailableError(
      "cannot join network namespaces: that takes iproute2, and a kernel with veth and bridges");
}

// A packet that is sent before its path is up is repeated only after a second.
absl::Status wait_until_up(const detail::FileDescriptor& control, std::string_view interface) {
  ifreq request = {};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  const detail::Deadline limit(kLinkUpLimit);
  while (ioctl(control.get(), SIOCGIFFLAGS, &request) == 0 && !limit.passed()) {
    if ((request.ifr_flags & IFF_RUNNING) != 0) return absl::OkStatus();
    absl::SleepFor(absl::Milliseconds(1));
  }
  return absl::UnavailableError(detail::text("the interface ", interface, " did not come up"));
}

absl::Status enter_namespace(const detail::FileDescriptor& space) {
  if (setns(space.get(), CLONE_NEWNET) == 0) return absl::OkStatus();
  return detail::system_error("cannot enter a network namespace", errno);
}

// Has the namespace of `control` send its packets for `host` to a MAC address that nobody has.
bool misdirect(const detail::FileDescriptor& control, int host) {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(kFirstHostAddress + host);
  arpreq request = {};
  std::memcpy(&request.arp_pa, &address, sizeof(address));
  request.arp_ha.sa_family = ARPHRD_ETHER;
  std::memcpy(request.arp_ha.sa_data, kUnusedMac, sizeof(kUnusedMac));
  request.arp_flags = ATF_COM | ATF_PERM;
  std::memcpy(request.arp_dev, kHostInterface, sizeof(kHostInterface));
  return ioctl(control.get(), SIOCSARP, &request) == 0;
}

}  // namespace

absl::StatusOr<HostNetwork> HostNetwork::make(int hosts) {
  FUNCOL_RETURN_IF_ERROR(gain_right_to_make_namespaces());
  HostNetwork network;
  for (int host = 0; host < hosts; ++host) {
    FUNCOL_ASSIGN_OR_RETURN(network.hosts_.emplace_back(), enter_new_namespace());
  }
  FUNCOL_ASSIGN_OR_RETURN(const Host bridge, enter_new_namespace());
  FUNCOL_RETURN_IF_ERROR(network.connect(bridge));
  return network;
}

absl::StatusOr<HostNetwork::Host> HostNetwork::enter_new_namespace() {
  if (unshare(CLONE_NEWNET) != 0) {
    return detail::system_error("cannot make a network namespace", errno);
  }
  Host host = {detail::FileDescriptor(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)),
               detail::FileDescriptor(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0))};
  if (host.space.valid() && host.control.valid()) return host;
  return detail::system_error("cannot open a network namespace", errno);
}

absl::Status HostNetwork::connect(const Host& bridge) const {
  std::string ports = "link add name switch up type bridge\n";
  for (int host = 0; host < size(); ++host) {
    ports += detail::text("link add port", host, " up master switch type veth peer name ",
                          kHostInterface, " address ", mac_of(host), " netns /proc/", getpid(),
                          "/fd/", hosts_[host].space.get(), "\n");
  }
  FUNCOL_RETURN_IF_ERROR(run_ip(ports));
  for (int host = 0; host < size(); ++host) {
    std::string commands =
        detail::text("link set lo up\nlink set ", kHostInterface, " up\naddress add ",
                     address_of(host), "/24 dev ", kHostInterface, "\n");
    // Fixed neighbours need no ARP, whose cache has one limit for all namespaces.
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == host) continue;
      commands += detail::text("neighbour add ", address_of(peer), " lladdr ", mac_of(peer),
                               " dev ", kHostInterface, " nud permanent\n");
    }
    FUNCOL_RETURN_IF_ERROR(enter(host));
    FUNCOL_RETURN_IF_ERROR(run_ip(commands));
  }
  for (int host = 0; host < size(); ++host) {
    FUNCOL_RETURN_IF_ERROR(wait_until_up(hosts_[host].control, kHostInterface));
    FUNCOL_RETURN_IF_ERROR(wait_until_up(bridge.control, detail::text("port", host)));
  }
  return enter_namespace(bridge.space);
}

std::string HostNetwork::address_of(int host) { return detail::text("10.77.0.", host + 1); }

absl::Status HostNetwork::enter(int host) const { return enter_namespace(hosts_[host].space); }

bool HostNetwork::cut(int host, int other) const {
  return misdirect(hosts_[host].control, other) && misdirect(hosts_[other].control, host);
}

}  // namespace funcol::tools::faults
