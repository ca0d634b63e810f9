#include "gloo/start_up.h"

#include <absl/strings/match.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/local_socket.h"
#include "base/random.h"
#include "base/status.h"
#include "gloo/addresses.h"
#include "gloo/backend.h"
#include "gloo/bytes.h"
#include "gloo/roll_call.h"
#include "shm/backend.h"
#include "shm/rendezvous.h"
#include "store/tcp_client.h"

namespace funcol::detail::net {
namespace {

// Change it with any message between hosts, and with the order of any transfer's messages.
constexpr int kNetworkVersion = 3;

// The first field stays in every version.
struct Terms {
  int version = 0;
  uint64_t world = 0;
  int size = 0;
  int ranks_per_host = 0;
};

// A rank's entry in the second round.
struct Whereabouts {
  // The lowest rank whose memory it can share.
  uint16_t head;
  // With no address yet, the families that it may use.
  Families usable : 2;
  Families routed : 2;
  bool has_address : 1;
};

std::string describe_hosts(int ranks_per_host) {
  if (ranks_per_host == 0) return "the backend auto";
  if (ranks_per_host == 1) return "the backend gloo";
  return text(ranks_per_host, " ranks a host");
}

class StartUp {
 public:
  StartUp(const Settings& settings, Store& store, const Terms& terms, const Deadline& deadline)
      : settings_(settings),
        network_(settings.network),
        store_(store),
        terms_(terms),
        deadline_(deadline),
        rank_(settings.rank),
        prefix_(text("funcol/world/", terms.world, '/')),
        roll_call_(store, prefix_, rank_, terms.size, deadline) {}

  absl::StatusOr<std::unique_ptr<Backend>> run() {
    if (rank_ >= terms_.size) return check_terms();
    FUNCOL_RETURN_IF_ERROR(roll_call_.share(own_step(show_up())).status());
    FUNCOL_ASSIGN_OR_RETURN(const std::string entries, roll_call_.share(own_step(look_around())));
    beacon_ = {};
    Reader reader(entries);
    for (int rank = 0; rank < terms_.size; ++rank) everyone_.push_back(reader.get<Whereabouts>());
    const std::vector<int> hosts = number_hosts();

    absl::StatusOr<std::unique_ptr<shm::Host>> host = meet_neighbours(hosts);
    if (std::ranges::count(hosts, 0) == terms_.size) {
      FUNCOL_RETURN_IF_ERROR(host.status());
      return shm::make_backend(*std::move(host));
    }
    FUNCOL_ASSIGN_OR_RETURN(links_.doors,
                            roll_call_.share(host.ok() ? own_step(open_door()) : host.status()));
    absl::StatusOr<std::unique_ptr<Backend>> backend = make_backend(
        terms_.world, hosts, shm::make_backend(*std::move(host)), std::move(links_), deadline_);
    FUNCOL_RETURN_IF_ERROR(roll_call_.sign_off(backend.status()));
    return backend;
  }

 private:
  absl::StatusOr<std::string> own_step(absl::StatusOr<std::string> entry) const {
    if (entry.ok()) return entry;
    return with_context(entry.status(), text("rank ", rank_, " could not start"));
  }

  std::string beacon_name(int rank) const { return text("funcol-", terms_.world, '-', rank); }

  absl::Status check_terms() const {
    if (settings_.size != terms_.size) {
      return absl::FailedPreconditionError(text("ranks disagree on the world's size: rank 0 has ",
                                                terms_.size, " and rank ", rank_, " has ",
                                                settings_.size));
    }
    if (network_.allowed && network_.ranks_per_host == terms_.ranks_per_host) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(
        text("ranks disagree on the backend: rank 0 has ", describe_hosts(terms_.ranks_per_host),
             " and rank ", rank_, " has ",
             network_.allowed ? describe_hosts(network_.ranks_per_host) : "the backend shm"));
  }

  absl::StatusOr<std::string> show_up() {
    FUNCOL_RETURN_IF_ERROR(check_terms());
    FUNCOL_ASSIGN_OR_RETURN(beacon_, LocalSocket::listen(beacon_name(rank_)));
    return "";
  }

  // Memory passes over a local socket, so ranks can share it just where they can connect to one.
  absl::StatusOr<std::string> look_around() {
    int head = 0;
    for (; head < rank_; ++head) {
      const absl::Status tried = LocalSocket::connect(beacon_name(head), deadline_).status();
      if (tried.ok()) break;
      if (absl::IsResourceExhausted(tried)) return tried;
    }
    if (!network_.interface.empty()) {
      FUNCOL_ASSIGN_OR_RETURN(candidates_, candidates_on(network_.interface));
    } else if (settings_.port != 0) {
      candidates_ = candidates_toward(
          resolve(settings_.host, settings_.port).value_or(std::vector<SocketAddress>()));
    }
    const Families allowed = (network_.ipv4 ? kIpv4 : 0) | (network_.ipv6 ? kIpv6 : 0);
    Whereabouts own{};
    own.head = static_cast<uint16_t>(head);
    own.has_address = candidates_.families() != 0;
    own.usable = own.has_address ? candidates_.families() & allowed : allowed;
    own.routed = candidates_.routed != 0 ? candidates_.routed & allowed : own.usable;
    return Writer().put(own).bytes();
  }

  // Each rank's host, numbered in the order of their first ranks.
  std::vector<int> number_hosts() const {
    std::map<std::pair<int, int>, int> numbers;
    std::vector<int> hosts;
    for (int rank = 0; rank < terms_.size; ++rank) {
      const int block = terms_.ranks_per_host == 0 ? 0 : rank / terms_.ranks_per_host;
      hosts.push_back(
          numbers.try_emplace({everyone_[rank].head, block}, numbers.size()).first->second);
    }
    return hosts;
  }

  absl::StatusOr<std::unique_ptr<shm::Host>> meet_neighbours(const std::vector<int>& hosts) {
    std::vector<int> neighbours;
    for (int rank = 0; rank < terms_.size; ++rank) {
      if (hosts[rank] == hosts[rank_]) neighbours.push_back(rank);
    }
    const auto pass = [&](const std::string& invitation) -> absl::StatusOr<std::string> {
      const std::string key = text(prefix_, "host/", hosts[rank_]);
      if (rank_ == neighbours.front()) {
        FUNCOL_RETURN_IF_ERROR(store_.set(key, invitation));
        return invitation;
      }
      absl::StatusOr<std::string> received = store_.get(key, deadline_.remaining());
      if (!absl::IsDeadlineExceeded(received.status())) return received;
      return absl::DeadlineExceededError(
          text("rank ", neighbours.front(), " stopped during start-up"));
    };
    const auto place = static_cast<int>(std::ranges::find(neighbours, rank_) - neighbours.begin());
    return shm::rendezvous(
        {place, static_cast<int>(neighbours.size()), settings_.timeout, neighbours}, deadline_,
        pass);
  }

  // Gloo joins only like to like, so all take one: IPv4, unless only IPv6 is known to work.
  absl::StatusOr<Families> choose_family() const {
    Families usable = kIpv4 | kIpv6;
    Families routed = usable;
    for (const Whereabouts& entry : everyone_) {
      usable &= entry.usable;
      routed &= entry.routed;
    }
    if (usable != 0) return ((routed != 0 ? routed : usable) & kIpv4) != 0 ? kIpv4 : kIpv6;
    const auto without = [&](Families family) {
      std::vector<int> ranks;
      for (int rank = 0; rank < terms_.size; ++rank) {
        if ((everyone_[rank].usable & family) == 0) ranks.push_back(rank);
      }
      return name_ranks(ranks);
    };
    return absl::FailedPreconditionError(text(
        "the ranks have no address family in common: ", without(kIpv4), " cannot use IPv4, and ",
        without(kIpv6), " cannot use IPv6; check FUNCOL_SOCKET_IFNAME and FUNCOL_SOCKET_FAMILY"));
  }

  // A rank that reaches the store by loopback takes its way to a rank that does not.
  absl::StatusOr<SocketAddress> choose_address(Families family) {
    const auto guide =
        std::ranges::find_if(everyone_, [](const Whereabouts& entry) { return entry.has_address; });
    const std::string key = text(prefix_, "guide");
    if (guide - everyone_.begin() == rank_) {
      FUNCOL_RETURN_IF_ERROR(store_.set(key, pack_address(*candidates_.of(family))));
    }
    if (!candidates_.of(family) && guide != everyone_.end()) {
      FUNCOL_ASSIGN_OR_RETURN(const std::string other, store_.get(key, deadline_.remaining()));
      candidates_ = candidates_toward({unpack_address(other)});
    }
    if (!candidates_.of(family)) candidates_ = any_candidates(family);
    if (const std::optional<SocketAddress>& address = candidates_.of(family)) return *address;
    return absl::FailedPreconditionError(
        "it has no address that other hosts could reach; set FUNCOL_SOCKET_IFNAME");
  }

  absl::StatusOr<std::string> open_door() {
    FUNCOL_ASSIGN_OR_RETURN(const Families family, choose_family());
    const bool one_machine =
        std::ranges::all_of(everyone_, [](const Whereabouts& entry) { return entry.head == 0; });
    absl::StatusOr<SocketAddress> address = choose_address(family);
    if (one_machine && network_.interface.empty()) {
      FUNCOL_ASSIGN_OR_RETURN(const std::vector<SocketAddress> loopback,
                              resolve(family == kIpv4 ? "127.0.0.1" : "::1", 0));
      address = loopback.front();
    }
    FUNCOL_RETURN_IF_ERROR(address.status());
    links_.rank = rank_;
    links_.size = terms_.size;
    links_.heartbeat_limit = network_.heartbeat_limit;
    FUNCOL_ASSIGN_OR_RETURN(links_.door, Door::open(numeric_text(*address), terms_.world));
    FUNCOL_ASSIGN_OR_RETURN(links_.nic, open_nic(numeric_text(*address)));
    address->set_port(links_.door->port());
    return pack_address(*address);
  }

  const Settings& settings_;
  const NetworkSettings& network_;
  Store& store_;
  Terms terms_;
  Deadline deadline_;
  int rank_;
  std::string prefix_;
  RollCall roll_call_;

  LocalSocket beacon_;
  Candidates candidates_;
  std::vector<Whereabouts> everyone_;
  Links::Setup links_{};
};

}  // namespace

bool is_built() { return true; }

std::string make_invitation(const Settings& settings) {
  return text(kInvitationMark, kNetworkVersion, ' ', random_id(), ' ', settings.size, ' ',
              settings.network.ranks_per_host);
}

absl::StatusOr<std::unique_ptr<Backend>> start_backend(const Settings& settings, Store& store,
                                                       const std::string& invitation,
                                                       const Deadline& deadline) {
  std::istringstream parser(invitation);
  parser.imbue(std::locale::classic());
  Terms terms;
  std::string mark;
  parser >> mark >> terms.version >> terms.world >> terms.size >> terms.ranks_per_host;
  if (!parser || terms.version != kNetworkVersion || terms.ranks_per_host < 0) {
    return absl::FailedPreconditionError(
        text("rank ", settings.rank, " runs another build of funcol (network protocol ",
             kNetworkVersion, ") than rank 0 (network protocol ", terms.version, ")"));
  }
  absl::StatusOr<std::unique_ptr<Backend>> backend =
      StartUp(settings, store, terms, deadline).run();
  // The others have yet to read why, and the store ends with this rank.
  if (!backend.ok() && settings.serves_store) absl::SleepFor(absl::Seconds(1));
  if (backend.ok() || settings.rank == 0 || settings.launcher_serves_store) return backend;
  const absl::Status loss = store::why_lost(&store);
  // The store may also have gone after the start-up failed for another reason.
  if (loss.ok() || !absl::EndsWith(backend.status().message(), loss.message())) return backend;
  if (!absl::IsDeadlineExceeded(loss)) {
    return with_context(backend.status(), "rank 0 died or left during start-up");
  }
  return absl::DeadlineExceededError(
      text("rank 0 stopped during start-up: ", backend.status().message()));
}

}  // namespace funcol::detail::net
