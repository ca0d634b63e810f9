#include "net/start_up.h"

#include <absl/time/clock.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include "base/cgroup.h"
#include "base/lists.h"
#include "base/local_socket.h"
#include "base/log.h"
#include "base/random.h"
#include "net/addresses.h"
#include "net/backend.h"
#include "net/bytes.h"
#include "shm/rendezvous.h"

namespace funcol::detail::net {
namespace {

// Change the version with any message between hosts, and with the order of any transfer's messages.
constexpr int kNetworkVersion = 5;

// How many all-gathers a start-up makes at most, and the names under which it publishes.
constexpr int kStartUpRounds = 5;
constexpr char kAddressName[] = "address";
std::string host_id_name(int host) { return text("host/", host); }

constexpr char kYes = 'y';
constexpr char kNo = 'n';

// The unique id: rank 0's word on the world. The first field stays in every version.
struct UniqueId {
  int version = kNetworkVersion;
  uint64_t world = 0;
  int size = 0;
  int ranks_per_host = 0;
  // Joins the job's secret in the ranks' proofs, and stands in for it where there is none.
  std::array<uint64_t, 2> nonce = {};
};

// A rank's entry in the second all-gather.
struct RankLocation {
  // The lowest rank with which this rank can share memory.
  uint16_t first_local_rank;
  // A rank with no address yet gives the families that it may use.
  Families usable : 2;
  Families routed : 2;
  bool has_address : 1;
};

std::string describe_hosts(int ranks_per_host) {
  if (ranks_per_host == 0) return "the backend auto";
  if (ranks_per_host == 1) return "the backend net";
  return text(ranks_per_host, " ranks a host");
}

absl::StatusOr<UniqueId> share_id(Bootstrap& bootstrap) {
  const Settings& settings = bootstrap.settings();
  if (settings.rank == 0) {
    const UniqueId id{kNetworkVersion,
                      random_id(),
                      settings.size,
                      settings.ranks_per_host,
                      {random_id(), random_id()}};
    FUNCOL_RETURN_IF_ERROR(
        bootstrap.publish_id(text(kUniqueIdMark, id.version, ' ', id.world, ' ', id.size, ' ',
                                  id.ranks_per_host, ' ', id.nonce[0], ' ', id.nonce[1])));
    return id;
  }
  std::istringstream parser(bootstrap.received_id());
  parser.imbue(std::locale::classic());
  UniqueId id;
  std::string mark;
  parser >> mark >> id.version >> id.world >> id.size >> id.ranks_per_host >> id.nonce[0] >>
      id.nonce[1];
  if (parser && id.version == kNetworkVersion && id.ranks_per_host >= 0) return id;
  return absl::FailedPreconditionError(
      text("rank ", settings.rank, " runs another build of funcol (network protocol ",
           kNetworkVersion, ") than rank 0 (network protocol ", id.version, ")"));
}

std::optional<Provider> choose_rdma(const Settings& settings, const SocketAddress& address) {
  // Staging buffers are locked in memory, and a limit that they reach would fail a call.
  constexpr rlim_t kLeastLockedBytes = rlim_t{1} << 30;
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  if (!settings.rdma || address.is_loopback() || locked.rlim_cur < kLeastLockedBytes) {
    return std::nullopt;
  }
  return find_rdma_provider(address, /*exactly=*/!settings.interface.empty());
}

// Five rounds through the store: each rank opens a local socket, finds the ranks whose sockets it
// can reach, says whether it has RDMA, gives its network addresses, and says whether its first
// connections were made.
class StartUp {
 public:
  StartUp(const Bootstrap& bootstrap, const UniqueId& id)
      : settings_(bootstrap.settings()),
        id_(id),
        deadline_(bootstrap.deadline()),
        interruption_(bootstrap.interruption()),
        peers_(bootstrap.store(),
               {.prefix = bootstrap.progress() ? bootstrap.progress()->prefix()
                                               : text("funcol/world/", id.world, '/'),
                .rank = rank_,
                .size = id.size,
                .root_serves_store = !settings_.launcher_serves_store,
                .interruption = interruption_},
               deadline_) {}

  absl::StatusOr<std::unique_ptr<Backend>> run() {
    if (rank_ >= id_.size) return check_settings();
    FUNCOL_RETURN_IF_ERROR(peers_.all_gather(own_step(rank_, open_probe_socket())).status());
    FUNCOL_ASSIGN_OR_RETURN(const std::string entries,
                            peers_.all_gather(own_step(rank_, locate())));
    probe_socket_ = {};
    Reader reader(entries);
    for (int rank = 0; rank < id_.size; ++rank) locations_.push_back(reader.get<RankLocation>());
    const std::vector<int> hosts = number_hosts();

    absl::StatusOr<std::unique_ptr<Backend>> local = start_local_backend(hosts);
    if (std::ranges::count(hosts, 0) == id_.size) return local;
    FUNCOL_ASSIGN_OR_RETURN(
        const std::string has_rdma,
        peers_.all_gather(local.ok() ? own_step(rank_, find_providers()) : local.status()));
    BackendSetup setup{.world_id = id_.world,
                       .hosts = hosts,
                       .local = *std::move(local),
                       .oversubscribed = machine_is_oversubscribed(hosts),
                       .data = nullptr,
                       .links = {nullptr, settings_.heartbeat_limit}};
    const bool all_have_rdma = has_rdma.find(kNo) == std::string::npos;
    FUNCOL_ASSIGN_OR_RETURN(const std::string addresses,
                            peers_.all_gather(own_step(rank_, listen(all_have_rdma, setup))));
    set_peers(addresses, setup);
    absl::StatusOr<std::unique_ptr<Backend>> backend = make_backend(std::move(setup), deadline_);
    FUNCOL_RETURN_IF_ERROR(peers_.finish(backend.status()));
    return backend;
  }

  bool all_have_come() const { return !locations_.empty(); }

 private:
  std::string probe_socket_name(int rank) const { return text("funcol-", id_.world, '-', rank); }

  absl::Status check_settings() const {
    FUNCOL_RETURN_IF_ERROR(check_same_size(id_.size, rank_, settings_.size));
    if (settings_.may_span_hosts && settings_.ranks_per_host == id_.ranks_per_host) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(text(
        "ranks disagree on the backend: rank 0 has ", describe_hosts(id_.ranks_per_host),
        " and rank ", rank_, " has ",
        settings_.may_span_hosts ? describe_hosts(settings_.ranks_per_host) : "the backend shm"));
  }

  ValueOrError open_probe_socket() {
    FUNCOL_RETURN_IF_ERROR(check_settings());
    FUNCOL_ASSIGN_OR_RETURN(probe_socket_, listen_local(probe_socket_name(rank_)));
    return "";
  }

  // Memory passes over local sockets, so two ranks can share memory exactly if they can connect.
  ValueOrError locate() {
    int first = 0;
    for (; first < rank_; ++first) {
      const absl::Status tried = connect_local(probe_socket_name(first), deadline_).status();
      if (tried.ok()) break;
      if (absl::IsResourceExhausted(tried)) return tried;
    }
    if (!settings_.interface.empty()) {
      FUNCOL_ASSIGN_OR_RETURN(candidates_, candidates_on(settings_.interface));
    } else if (settings_.port != 0 || !settings_.given_store_host.empty()) {
      const std::string& host = settings_.port != 0 ? settings_.host : settings_.given_store_host;
      candidates_ =
          candidates_toward(resolve(host, settings_.port).value_or(std::vector<SocketAddress>()));
    }
    const Families allowed =
        (settings_.family != AF_INET6 ? kIpv4 : 0) | (settings_.family != AF_INET ? kIpv6 : 0);
    RankLocation own{};
    own.first_local_rank = static_cast<uint16_t>(first);
    own.has_address = candidates_.families() != 0;
    own.usable = own.has_address ? candidates_.families() & allowed : allowed;
    own.routed = candidates_.routed != 0 ? candidates_.routed & allowed : own.usable;
    return Writer().put(own).bytes();
  }

  // Each rank's host. Hosts are numbered in the order of their first ranks.
  std::vector<int> number_hosts() const {
    std::map<std::pair<int, int>, int> numbers;
    std::vector<int> hosts;
    for (int rank = 0; rank < id_.size; ++rank) {
      const int block = id_.ranks_per_host == 0 ? 0 : rank / id_.ranks_per_host;
      hosts.push_back(
          numbers.try_emplace({locations_[rank].first_local_rank, block}, numbers.size())
              .first->second);
    }
    return hosts;
  }

  absl::StatusOr<std::unique_ptr<Backend>> start_local_backend(const std::vector<int>& hosts) {
    shm::RankInfo self{0, {}};
    for (int rank = 0; rank < id_.size; ++rank) {
      if (rank == rank_) self.rank = static_cast<int>(self.world_ranks.size());
      if (hosts[rank] == hosts[rank_]) self.world_ranks.push_back(rank);
    }
    const std::string name = host_id_name(hosts[rank_]);
    const auto publish = [&](const ValueOrError& id) { return peers_.publish(name, id); };
    if (self.rank == 0) return shm::serve_rendezvous(self, publish, deadline_, interruption_);
    FUNCOL_ASSIGN_OR_RETURN(const std::string id, peers_.receive(name, self.world_ranks[0]));
    return shm::join_rendezvous(self, id, deadline_);
  }

  // Ranks connect only within a family, so all ranks take IPv4, unless only IPv6 is known to work.
  absl::StatusOr<Families> choose_family() const {
    Families usable = kIpv4 | kIpv6;
    Families routed = usable;
    for (const RankLocation& location : locations_) {
      usable &= location.usable;
      routed &= location.routed;
    }
    if (usable != 0) return ((routed != 0 ? routed : usable) & kIpv4) != 0 ? kIpv4 : kIpv6;
    const auto without = [&](Families family) {
      std::vector<int> ranks;
      for (int rank = 0; rank < id_.size; ++rank) {
        if ((locations_[rank].usable & family) == 0) ranks.push_back(rank);
      }
      return name_ranks(ranks);
    };
    return absl::FailedPreconditionError(text(
        "the ranks have no address family in common: ", without(kIpv4), " cannot use IPv4, and ",
        without(kIpv6), " cannot use IPv6; check FUNCOL_SOCKET_IFNAME and FUNCOL_SOCKET_FAMILY"));
  }

  // A rank that reaches the store by loopback has no address yet, and takes the address that leads
  // to the first rank that has an address.
  absl::StatusOr<SocketAddress> choose_address(Families family) {
    const auto first = static_cast<int>(
        std::ranges::find_if(locations_, [](const RankLocation& at) { return at.has_address; }) -
        locations_.begin());
    if (first == rank_) {
      FUNCOL_RETURN_IF_ERROR(peers_.publish(kAddressName, pack_address(*candidates_.of(family))));
    } else if (!candidates_.of(family) && first < id_.size) {
      FUNCOL_ASSIGN_OR_RETURN(const std::string other, peers_.receive(kAddressName, first));
      candidates_ = candidates_toward({unpack_address(other)});
    }
    if (!candidates_.of(family)) candidates_ = any_candidates(family);
    if (const std::optional<SocketAddress>& address = candidates_.of(family)) return *address;
    return absl::FailedPreconditionError(
        "it has no address that other hosts could reach; set FUNCOL_SOCKET_IFNAME");
  }

  // Shared memory counts only the ranks of one host, but a machine may have been split into
  // several.
  bool machine_is_oversubscribed(const std::vector<int>& hosts) const {
    const auto ranks = std::ranges::count(locations_, locations_[rank_].first_local_rank,
                                          &RankLocation::first_local_rank);
    if (ranks == std::ranges::count(hosts, hosts[rank_])) return false;
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof cores, &cores);
    // A launcher may have given each rank a core of its own, so the machine's count is the bound.
    const int usable = CPU_COUNT(&cores) > 1 ? CPU_COUNT(&cores) : get_nprocs();
    return static_cast<double>(ranks) >
           std::min<double>(usable, cgroup_cpu_quota().value_or(usable));
  }

  ValueOrError find_providers() {
    FUNCOL_ASSIGN_OR_RETURN(const Families family, choose_family());
    const bool one_machine = std::ranges::all_of(
        locations_, [](const RankLocation& at) { return at.first_local_rank == 0; });
    absl::StatusOr<SocketAddress> address = choose_address(family);
    if (one_machine && settings_.interface.empty()) {
      FUNCOL_ASSIGN_OR_RETURN(const std::vector<SocketAddress> loopback,
                              resolve(family == kIpv4 ? "127.0.0.1" : "::1", 0));
      address = loopback.front();
    }
    FUNCOL_RETURN_IF_ERROR(address.status());
    FUNCOL_RETURN_IF_ERROR(load_libfabric());
    address->set_port(0);
    tcp_ = tcp_provider(*address);
    if (const std::optional<Provider> rdma = choose_rdma(settings_, *address)) {
      absl::StatusOr<std::unique_ptr<Endpoint>> opened = open_endpoint(*rdma, "data");
      if (opened.ok()) {
        rdma_ = *std::move(opened);
      } else {
        log(LogLevel::kInfo, rank_, text("cannot use RDMA: ", opened.status().message()));
      }
    }
    return std::string(1, rdma_ != nullptr ? kYes : kNo);
  }

  // `purpose` keeps a proof for one of a rank's endpoints from being of use at the other.
  absl::StatusOr<std::unique_ptr<Endpoint>> open_endpoint(const Provider& provider,
                                                          const char* purpose) const {
    return Endpoint::open(provider, {rank_, text(purpose, ' ', id_.nonce[0], ' ', id_.nonce[1], ' ',
                                                 settings_.secret)});
  }

  // Returns the address for links, and then the address for data.
  ValueOrError listen(bool all_have_rdma, BackendSetup& setup) {
    FUNCOL_ASSIGN_OR_RETURN(setup.links.endpoint, open_endpoint(tcp_, "links"));
    setup.data = std::move(rdma_);
    if (!all_have_rdma) {
      FUNCOL_ASSIGN_OR_RETURN(setup.data, open_endpoint(tcp_, "data"));
    }
    return pack_address(setup.links.endpoint->address()) + pack_address(setup.data->address());
  }

  void set_peers(std::string_view entries, BackendSetup& setup) const {
    const size_t bytes = entries.size() / id_.size / 2;
    std::string links;
    std::string data;
    for (size_t at = 0; at < entries.size(); at += 2 * bytes) {
      links += entries.substr(at, bytes);
      data += entries.substr(at + bytes, bytes);
    }
    setup.links.endpoint->set_peers(std::move(links));
    setup.data->set_peers(std::move(data));
  }

  const Settings& settings_;
  const int rank_ = settings_.rank;
  const UniqueId id_;
  const Deadline deadline_;
  const Interruption interruption_;
  StoreAllGather peers_;

  FileDescriptor probe_socket_;
  Candidates candidates_;
  std::vector<RankLocation> locations_;
  Provider tcp_;
  std::unique_ptr<Endpoint> rdma_;
};

// Keeps the store from growing with each restart. No host's number exceeds the last rank's.
absl::Status erase_earlier_start_ups(const Bootstrap& bootstrap) {
  const std::optional<RoundProgress>& progress = bootstrap.progress();
  if (!progress) return absl::OkStatus();
  const Settings& settings = bootstrap.settings();
  for (const std::string& prefix : progress->earlier_prefixes()) {
    StoreAllGather earlier(bootstrap.store(), {prefix, settings.rank, settings.size},
                           bootstrap.deadline());
    FUNCOL_RETURN_IF_ERROR(
        earlier.erase_keys(kStartUpRounds, {host_id_name(settings.rank), kAddressName}));
  }
  return absl::OkStatus();
}

}  // namespace

bool is_built() { return true; }

absl::StatusOr<std::string> survey_network(const Settings& settings) {
  FUNCOL_RETURN_IF_ERROR(load_libfabric());
  const Families family = settings.family == AF_INET6 ? kIpv6 : kIpv4;
  Candidates candidates = any_candidates(family);
  if (!settings.interface.empty()) {
    FUNCOL_ASSIGN_OR_RETURN(candidates, candidates_on(settings.interface));
  }
  const std::optional<SocketAddress>& address = candidates.of(family);
  if (!address) return absl::FailedPreconditionError("no address here could reach other hosts");
  const Provider provider = choose_rdma(settings, *address).value_or(tcp_provider(*address));
  FUNCOL_RETURN_IF_ERROR(describe_endpoint(provider).status());
  return describe(provider);
}

absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& bootstrap) {
  FUNCOL_ASSIGN_OR_RETURN(const UniqueId id, share_id(bootstrap));
  FUNCOL_RETURN_IF_ERROR(erase_earlier_start_ups(bootstrap));
  StartUp start_up(bootstrap, id);
  absl::StatusOr<std::unique_ptr<Backend>> backend = start_up.run();
  // The other ranks have yet to read the error, and the store ends with this rank. Ranks that have
  // yet to come need longer.
  if (!backend.ok() && bootstrap.settings().serves_store()) {
    absl::SleepFor(absl::Milliseconds(start_up.all_have_come() ? 500 : 1000));
  }
  return backend;
}

}  // namespace funcol::detail::net
