#include "diagnostics/record_requests.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>
#include <vector>

#include "base/hex.h"
#include "base/status.h"
#include "diagnostics/record_folder.h"

namespace funcol::detail {
namespace {

// The world, the rank and the size follow, so that listing the ranks opens no file.
constexpr char kRequestFileName[] = "flight-record-requests-v1";

}  // namespace

void UnmapRequestPage::operator()(RequestPage* page) const { munmap(page, sizeof(RequestPage)); }

absl::StatusOr<MappedRequestPage> map_request_page(int file) {
  // A file that shrank under its mapping would raise SIGBUS.
  const int seals = fcntl(file, F_GET_SEALS);
  struct stat found{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file, &found) != 0 ||
      std::cmp_less(found.st_size, sizeof(RequestPage))) {
    return absl::FailedPreconditionError("its request file is not ready");
  }
  void* page = mmap(nullptr, sizeof(RequestPage), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (page == MAP_FAILED) return system_error("cannot map the request file", errno);
  return MappedRequestPage(static_cast<RequestPage*>(page));
}

std::optional<RecordOwner> owner_of_request_file(const std::string& link) {
  const std::vector<std::string> words = absl::StrSplit(link, ' ');
  RecordOwner owner{};
  const bool fits = words.size() >= 4 && words[0] == absl::StrCat("/memfd:", kRequestFileName) &&
                    parse_hex(words[1], owner.world) && absl::SimpleAtoi(words[2], &owner.rank) &&
                    absl::SimpleAtoi(words[3], &owner.size) && owner.rank >= 0 &&
                    owner.rank < owner.size;
  return fits ? std::optional(owner) : std::nullopt;
}

absl::StatusOr<std::unique_ptr<RecordRequests>> RecordRequests::open(const RecordOwner& owner) {
  constexpr char kAction[] = "cannot make the request file";
  if (exceeds_file_size_limit(sizeof(RequestPage))) return system_error(kAction, EFBIG);
  const std::string name =
      text(kRequestFileName, ' ', hex_id(owner.world), ' ', owner.rank, ' ', owner.size);
  FileDescriptor file =
      open_descriptor([&] { return memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  // The seal comes last, so no other process maps the page before it has been written.
  const RequestPage first{.started_ns = absl::GetCurrentTimeNanos()};
  if (!file.valid() || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      std::cmp_not_equal(pwrite(file.get(), &first, sizeof first, 0), sizeof first) ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    return system_error(kAction, errno);
  }
  FUNCOL_ASSIGN_OR_RETURN(MappedRequestPage page, map_request_page(file.get()));
  return std::make_unique<RecordRequests>(std::move(file), std::move(page));
}

void RecordRequests::answer(uint64_t request, std::string_view record) {
  page_->answered.store(0);
  const bool written =
      !exceeds_file_size_limit(sizeof(RequestPage) + record.size()) &&
      pwrite(file_.get(), record.data(), record.size(), sizeof(RequestPage)) == std::ssize(record);
  page_->record_bytes.store(written ? record.size() : 0);
  page_->answered.store(request);
}

void RecordRequests::note_saved(const std::string& folder) {
  if (folder.size() < page_->folder.size()) folder.copy(page_->folder.data(), folder.size());
  page_->saved.store(true);
}

}  // namespace funcol::detail
