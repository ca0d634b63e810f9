#include "net/libfabric.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <new>
#include <vector>

#include "base/asan.h"
#include "base/file_descriptor.h"
#include "base/fork.h"
#include "base/status.h"
#include "base/thread.h"
#include "base/variable.h"
#include "net/addresses.h"

namespace funcol::detail::net {
namespace {

constexpr char kLibraryName[] = "libfabric.so.1";
// Empty, unless the build took a libfabric from outside the system's folders.
constexpr char kBuiltWith[] = FUNCOL_LIBFABRIC_LIBRARY;
constexpr uint32_t kOldestVersion = FI_VERSION(1, 17);
// As many as loading the library and its providers has open at one time, with some to spare.
constexpr int kDescriptorsToLoad = 4;

// The library exports these functions. All others are reached through its objects.
struct Exports {
  decltype(&fi_version) version = nullptr;
  decltype(&fi_getinfo) getinfo = nullptr;
  decltype(&fi_dupinfo) dupinfo = nullptr;
  decltype(&fi_freeinfo) freeinfo = nullptr;
  decltype(&fi_fabric) fabric = nullptr;
  decltype(&fi_strerror) strerror = nullptr;
};
// Written once, under the mutex of load_libfabric.
Exports exports;

// Debian's libfabric links Intel's PSM, which takes over SIGTERM, SIGSEGV and others as it loads,
// unless this variable is set. Loading takes long enough for a signal to arrive meanwhile.
class PsmHandlersDisabled {
 public:
  // setenv may free the list while another thread reads it, so a copy takes the list's place.
  PsmHandlersDisabled() : added_(std::getenv(kName) == nullptr) {
    if (!added_) return;
    std::vector<char*>* copy = &process_local<std::list<std::vector<char*>>>().emplace_back();
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
      copy->push_back(*entry);
    copy->insert(copy->end(), {const_cast<char*>(kEntry), nullptr});
    environ = copy->data();
  }
  PsmHandlersDisabled(const PsmHandlersDisabled&) = delete;
  PsmHandlersDisabled& operator=(const PsmHandlersDisabled&) = delete;
  ~PsmHandlersDisabled() {
    if (added_) unsetenv(kName);
  }

 private:
  static constexpr char kName[] = "IPATH_NO_BACKTRACE";
  static constexpr char kEntry[] = "IPATH_NO_BACKTRACE=1";

  bool added_;
};

// Other providers install handlers too, and have no such switch.
class SignalHandlersKept {
 public:
  SignalHandlersKept() {
    for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, nullptr, &handlers_[signal]);
  }
  SignalHandlersKept(const SignalHandlersKept&) = delete;
  SignalHandlersKept& operator=(const SignalHandlersKept&) = delete;
  ~SignalHandlersKept() {
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction now = {};
      sigaction(signal, nullptr, &now);
      if (now.sa_handler != handlers_[signal].sa_handler) {
        sigaction(signal, &handlers_[signal], nullptr);
      }
    }
  }

 private:
  std::array<struct sigaction, NSIG> handlers_{};
};

// The build's copy may lie in the builder's home. Only someone who already controls this program
// may supply its code.
bool can_use_built_with() {
  struct stat library = {};
  struct stat program = {};
  if (lstat(kBuiltWith, &library) != 0) return false;
  return library.st_uid == 0 || library.st_uid == geteuid() ||
         (stat("/proc/self/exe", &program) == 0 && library.st_uid == program.st_uid);
}

absl::StatusOr<Exports> open_library() {
  FUNCOL_RETURN_IF_ERROR(check_free_descriptors(kDescriptorsToLoad, "cannot load libfabric"));
  const SignalsBlocked until_the_handlers_are_back;
  const SignalHandlersKept handlers;
  const PsmHandlersDisabled psm;
  const char* path = can_use_built_with() ? kBuiltWith : kLibraryName;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(
        text("a job on several hosts needs libfabric (Debian's package libfabric1): ", dlerror()));
  }
  Exports found;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  if (!find(found.version, "fi_version") || !find(found.getinfo, "fi_getinfo") ||
      !find(found.dupinfo, "fi_dupinfo") || !find(found.freeinfo, "fi_freeinfo") ||
      !find(found.fabric, "fi_fabric") || !find(found.strerror, "fi_strerror") ||
      found.version() < kOldestVersion) {
    return absl::FailedPreconditionError(
        text("a job on several hosts needs libfabric 1.17 or later, and this host's ", path,
             " is older"));
  }
  // The first search starts the providers, which may install handlers too.
  fi_info* providers = nullptr;
  found.getinfo(kOldestVersion, nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &providers);
  found.freeinfo(providers);
  return found;
}

Info copy_info(const fi_info* original) {
  Info copy(exports.dupinfo(original));
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

// fi_freeinfo frees the copy.
void* copy_for_info(const void* bytes, size_t length) {
  void* copy = std::malloc(length);
  if (copy == nullptr) throw std::bad_alloc();
  return std::memcpy(copy, bytes, length);
}

// Lists what the provider offers at `source`, or at any address of `family` if `source` is null.
absl::StatusOr<Info> search(const std::string& provider, int family, const SocketAddress* source) {
  const Info hints = copy_info(nullptr);
  hints->caps = FI_MSG;
  hints->mode = FI_RX_CQ_DATA;
  hints->addr_format = family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
  hints->ep_attr->type = FI_EP_MSG;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  // So that a message which arrives before its receive is posted waits, and is not lost.
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name =
      static_cast<char*>(copy_for_info(provider.c_str(), provider.size() + 1));
  if (source != nullptr) {
    hints->src_addr = copy_for_info(source->get(), source->length);
    hints->src_addrlen = source->length;
  }
  fi_info* found = nullptr;
  FUNCOL_RETURN_IF_ERROR(check_fabric(
      "fi_getinfo", exports.getinfo(kOldestVersion, nullptr, nullptr, 0, hints.get(), &found)));
  return Info(found);
}

}  // namespace

absl::Status load_libfabric() {
  struct LoadMutex : std::mutex {};
  const std::lock_guard<std::mutex> lock(process_local<LoadMutex>());
  if (exports.version == nullptr) {
    FUNCOL_ASSIGN_OR_RETURN(exports, open_library());
  }
  return absl::OkStatus();
}

std::string describe(const Provider& provider) {
  return text("libfabric ", FI_MAJOR(exports.version()), '.', FI_MINOR(exports.version()),
              ", provider ", quote(provider.name), provider.rdma ? " (RDMA)" : " (TCP)", ", on ",
              interface_of(provider.address), " (", numeric_text(provider.address), ')');
}

Provider tcp_provider(const SocketAddress& address) {
  // Version 1.18 dropped the old provider "tcp", and gave its name to "net".
  return {exports.version() < FI_VERSION(1, 18) ? "net" : "tcp", false, address};
}

std::optional<Provider> find_rdma_provider(const SocketAddress& address, bool exactly) {
  constexpr char kVerbs[] = "verbs";
  const int family = address.storage.ss_family;
  const absl::StatusOr<Info> devices = search(kVerbs, family, nullptr);
  if (!devices.ok()) return std::nullopt;
  std::optional<Provider> first;
  for (const fi_info* device = devices->get(); device != nullptr; device = device->next) {
    // iWARP ends a connection whose message arrives before its receive is posted.
    if (device->ep_attr->protocol == FI_PROTO_IWARP) continue;
    if (device->src_addr == nullptr || device->src_addrlen != address.length) continue;
    Provider provider{kVerbs, true, address};
    std::memcpy(provider.address.get(), device->src_addr, address.length);
    provider.address.set_port(0);
    if (provider.address.host_bytes() == address.host_bytes()) return provider;
    if (!first && !exactly && reaches_other_hosts(provider.address)) first = provider;
  }
  return first;
}

void InfoDeleter::operator()(fi_info* info) const { exports.freeinfo(info); }

absl::StatusOr<Info> describe_endpoint(const Provider& provider) {
  absl::StatusOr<Info> found =
      search(provider.name, provider.address.storage.ss_family, &provider.address);
  if (found.ok()) {
    (*found)->tx_attr->size = (*found)->rx_attr->size = most_posted(provider);
    return found;
  }
  const std::string filter = variable("FI_PROVIDER");
  return absl::FailedPreconditionError(text(
      "cannot use ", describe(provider), ": ", found.status().message(),
      filter.empty() ? "" : text("; add the provider to the list FI_PROVIDER=", quote(filter))));
}

Info with_destination(const fi_info& info, const SocketAddress& destination) {
  Info copy = copy_info(&info);
  copy->dest_addr = copy_for_info(destination.get(), destination.length);
  copy->dest_addrlen = destination.length;
  return copy;
}

// Every object begins with its fid.
void ObjectCloser::operator()(void* object) const { fi_close(static_cast<fid*>(object)); }

absl::StatusOr<Owned<fid_fabric>> open_fabric(const fi_info& info) {
  Owned<fid_fabric> fabric;
  FUNCOL_RETURN_IF_ERROR(open_into(fabric, "fi_fabric", [&](fid_fabric** opened) {
    return exports.fabric(info.fabric_attr, opened, nullptr);
  }));
  return fabric;
}

LeaksIgnored::LeaksIgnored() {
  if (__lsan_disable != nullptr) __lsan_disable();
}

LeaksIgnored::~LeaksIgnored() {
  if (__lsan_enable != nullptr) __lsan_enable();
}

absl::Status check_fabric(const char* function, int64_t result) {
  if (result >= 0) return absl::OkStatus();
  const int number = static_cast<int>(-result);
  // Below the offset, libfabric's error numbers are the system's.
  return number < FI_ERRNO_OFFSET
             ? system_error(function, number)
             : absl::UnavailableError(text(function, ": ", exports.strerror(number)));
}

}  // namespace funcol::detail::net
