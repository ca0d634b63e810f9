#include <absl/cleanup/cleanup.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

#include "base/status.h"
#include "base/text_file.h"
#include "base/variable.h"
#include "bootstrap/process_manager.h"

namespace funcol::detail {
namespace {

// The few parts of the PMIx standard's ABI that are used, so that a build needs no PMIx headers.
constexpr char kPmixLibrary[] = "libpmix.so.2";
constexpr uint32_t kPmixWholeJob = UINT32_MAX - 1;
constexpr uint16_t kPmixUInt16 = 13;
constexpr uint16_t kPmixUInt32 = 14;

struct PmixProcess {
  char job[256] = {};
  uint32_t rank = 0;
};

struct PmixValue {
  uint16_t type;
  union {
    uint16_t uint16;
    uint32_t uint32;
    void* pointer;
  } data;
};

struct PmixApi {
  int (*initialized)();
  int (*init)(PmixProcess* self, void* options, size_t option_count);
  int (*get)(const PmixProcess* about, const char* key, const void* options, size_t option_count,
             PmixValue** value);
  int (*finalize)(const void* options, size_t option_count);
};

// Empty if the process has none, or if /proc does not show it.
std::string pmix_library_of(pid_t pid) {
  std::ifstream maps = open_text_file(text("/proc/", pid, "/maps"));
  for (std::string line; std::getline(maps, line);) {
    if (line.find(text('/', kPmixLibrary)) != std::string::npos) return line.substr(line.find('/'));
  }
  return "";
}

// The library is never unloaded, since it registers exit handlers.
absl::StatusOr<PmixApi> load_pmix(pid_t launcher) {
  // If the program's MPI library has a copy, sharing it also shares its connection.
  void* library = dlopen(kPmixLibrary, RTLD_NOW | RTLD_NOLOAD);
  for (const std::string& path : {pmix_library_of(launcher), std::string(kPmixLibrary)}) {
    if (library == nullptr && !path.empty()) library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (library == nullptr) return absl::UnavailableError(text("cannot load ", kPmixLibrary));
  const auto find = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    return function != nullptr;
  };
  PmixApi api{};
  if (find(api.initialized, "PMIx_Initialized") && find(api.init, "PMIx_Init") &&
      find(api.get, "PMIx_Get") && find(api.finalize, "PMIx_Finalize")) {
    return api;
  }
  return absl::UnavailableError(text(kPmixLibrary, " lacks a function of PMIx"));
}

std::optional<int> get_pmix_number(const PmixApi& api, const PmixProcess& about, const char* key) {
  PmixValue* value = nullptr;
  if (api.get(&about, key, nullptr, 0, &value) != 0 || value == nullptr) return std::nullopt;
  std::optional<int> number;
  if (value->type == kPmixUInt16) number = value->data.uint16;
  if (value->type == kPmixUInt32) number = static_cast<int>(value->data.uint32);
  std::free(value);
  return number;
}

}  // namespace

absl::StatusOr<JobSize> ask_pmix(pid_t launcher) {
  FUNCOL_ASSIGN_OR_RETURN(const PmixApi api, load_pmix(launcher));
  if (has_mpi_library() && api.initialized() == 0) {
    return absl::FailedPreconditionError("a program that links MPI must call MPI_Init first");
  }
  PmixProcess self;
  if (const int code = api.init(&self, nullptr, 0); code != 0) {
    return absl::UnavailableError(text("PMIx_Init gave the error ", code));
  }
  // The launcher fails a rank that exits while it is still connected. PMIx counts its users, so
  // this leaves an MPI library's session open.
  const absl::Cleanup disconnect = [&] { api.finalize(nullptr, 0); };
  // A library that finds no server may make up a job of one.
  if (self.job != variable("PMIX_NAMESPACE") || text(self.rank) != variable("PMIX_RANK")) {
    return absl::UnavailableError("PMIx does not know this process by its variables");
  }
  PmixProcess job = self;
  job.rank = kPmixWholeJob;
  const std::optional<int> size = get_pmix_number(api, job, "pmix.job.size");
  if (!size) return absl::UnavailableError("PMIx does not know it");
  return JobSize{.size = *size,
                 .local_rank = get_pmix_number(api, self, "pmix.lrank"),
                 .local_size = get_pmix_number(api, job, "pmix.local.size")};
}

}  // namespace funcol::detail
