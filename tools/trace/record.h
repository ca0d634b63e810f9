// One rank's flight record, and how it is read from text.
#pragma once

#include <absl/status/statusor.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace funcol::tools::flight {

inline constexpr int kMaxRecordRanks = 1 << 16;
inline constexpr int64_t kMaxRecordBytes = int64_t{64} << 20;
inline constexpr int64_t kMaxRecordLineBytes = int64_t{1} << 20;
inline constexpr int kMaxDamagedLines = 100;
// Times lie within this of zero, so that any two can be subtracted.
inline constexpr int64_t kEndOfTime = (int64_t{1} << 62) - 1;
inline constexpr int kNoRank = -1;

struct Header {
  uint64_t world = 0;
  int rank = 0;
  // 0 if the header was lost; the world and the rank are then from the file's name.
  int size = 0;
  std::string host = {};
  int64_t pid = 0;
  // Empty if the record was written on request.
  std::string failure = {};
  // kOk unless a group of this rank had itself failed.
  absl::StatusCode failure_code = absl::StatusCode::kOk;
  int64_t written_ns = 0;
  int64_t dropped = 0;
  // Whether the calls say when a thread was blocked in them. Release 0.1.0 did not note that.
  bool notes_waits = false;
};

struct RecordedGroup {
  uint64_t key = 0;
  std::string name;
  std::vector<int> ranks;
};

// The words of a call, which most calls share with many others.
struct Wording {
  std::string name;
  std::string arguments;
  std::string file;
  int line = 0;
  // Empty while the call is pending.
  std::string outcome;
  // kOk unless the call failed.
  absl::StatusCode failure_code = absl::StatusCode::kOk;

  friend std::strong_ordering operator<=>(const Wording&, const Wording&) = default;
};

// The calls that match in order: a group's collectives, or its messages from one rank to another.
struct QueueKey {
  uint64_t group = 0;
  // Also kNoRank for the receives from any rank that found no sender.
  int sender = kNoRank;
  int receiver = kNoRank;

  bool is_messages() const { return receiver != kNoRank; }
  bool is_pair() const { return sender != kNoRank; }
  friend std::strong_ordering operator<=>(const QueueKey&, const QueueKey&) = default;
};

enum class CallState : uint8_t { kPending, kOk, kRefused, kFailed };

struct RecordedCall {
  // Whether it is a message that has found no counterpart, which is no mismatch.
  bool unmatched() const { return began && fingerprint == 0 && queue.is_messages(); }

  QueueKey queue;
  int64_t number = 0;
  const Wording* words = nullptr;
  // Valid if `began`.
  uint64_t fingerprint = 0;
  int64_t bytes = 0;
  int64_t called_ns = 0;
  // Valid unless the call is pending.
  int64_t finished_ns = 0;
  // How long after `called_ns` a thread was first and last seen blocked in the call, if `awaited`.
  int64_t waited_from_ns = 0;
  int64_t waited_until_ns = 0;
  int rank = 0;
  CallState state = CallState::kPending;
  bool began = false;
  bool awaited = false;
};

// Something in a file that could not be used.
struct Flaw {
  std::string cause;
  // From 1; 0 for the file as a whole.
  int64_t line = 0;
  // Set only in a History's own list.
  std::string path = {};
};

struct Record {
  std::string path;
  Header header;
  std::vector<RecordedGroup> groups;
  // Oldest first.
  std::vector<RecordedCall> calls;
  // If there is any flaw, calls may be missing.
  std::vector<Flaw> flaws;
  // What the calls point to.
  std::unique_ptr<std::set<Wording>> wordings = std::make_unique<std::set<Wording>>();
};

// Looks only at the first line that is not blank. Another format version is kUnimplemented.
absl::StatusOr<Header> parse_header(std::string_view content);

// Keeps the lines that are whole. `stand_in` takes the place of a header that is damaged.
absl::StatusOr<Record> parse_record(std::string_view content,
                                    const std::optional<Header>& stand_in = {});

}  // namespace funcol::tools::flight
