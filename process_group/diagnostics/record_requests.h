// How another process asks a running rank for its flight record. The rank holds a small file in
// memory, which others can open only through /proc/PID/fd. The kernel allows that to the rank's own
// user and to root, and nothing listens on a socket.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file_descriptor.h"
#include "base/fork.h"
#include "diagnostics/record_format.h"

namespace funcol::detail {

// The start of the file. The record that answers a request follows it. All atomics are seq_cst.
// A change to this layout needs a new version in the file's name.
struct RequestPage {
  int64_t started_ns = 0;
  // Counts requests for the record.
  std::atomic<uint64_t> asked{0};
  // The latest request that the record answers; 0 while the record is being replaced. A reader has
  // a whole record if this is the same before and after reading.
  std::atomic<uint64_t> answered{0};
  // 0 if the rank could not hand over its record.
  std::atomic<uint64_t> record_bytes{0};
  // The launcher is about to stop the rank, which should save its record.
  std::atomic<bool> stopping{false};
  // The rank has done so, or never will. Publishes `folder`.
  std::atomic<bool> saved{false};
  // The rank has left its world, and answers no more.
  std::atomic<bool> closed{false};
  // Where the record was saved. Empty if it was not.
  std::array<char, PATH_MAX> folder{};
};

struct UnmapRequestPage {
  void operator()(RequestPage* page) const;
};
using MappedRequestPage = std::unique_ptr<RequestPage, UnmapRequestPage>;

// Refuses a file that a rank has not made.
absl::StatusOr<MappedRequestPage> map_request_page(int file);

// The rank whose request file a link in /proc/PID/fd leads to, if it leads to one.
std::optional<RecordOwner> owner_of_request_file(const std::string& link);

// The rank's end of the file.
class RecordRequests {
 public:
  static absl::StatusOr<std::unique_ptr<RecordRequests>> open(const RecordOwner& owner);
  RecordRequests(FileDescriptor file, MappedRequestPage page)
      : file_(std::move(file)), closed_on_fork_(file_.get()), page_(std::move(page)) {}

  // Only one thread calls the next two functions. 0 if no request is open.
  uint64_t open_request() const {
    const uint64_t asked = page_->asked.load();
    return asked == page_->answered.load() ? 0 : asked;
  }
  void answer(uint64_t request, std::string_view record);

  bool stopping() const { return page_->stopping.load(); }
  // Call this once at most.
  void note_saved(const std::string& folder);
  void close() { page_->closed.store(true); }

 private:
  FileDescriptor file_;
  ClosedOnFork closed_on_fork_;
  MappedRequestPage page_;
};

}  // namespace funcol::detail
