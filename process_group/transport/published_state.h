#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "funcol/process_group/source_location.h"
#include "transport/rank_state.h"
#include "transport/seq_lock.h"

namespace funcol::detail {

// The part of a RankState that the rank itself writes. It can lie in shared memory, where others
// read it even while the rank is paused. One thread at a time writes each of its three parts.
class PublishedState {
 public:
  // For ranks that time out on this rank. Cheap enough for every call: a text is copied only when
  // it differs from the previous call's.
  void note_call(const char* name, uint64_t group_key, std::string_view group_name,
                 SourceLocation where);
  void post_waits(const WaitReport& report) { report_.post(report); }
  // OK retracts the error.
  void post_error(const absl::Status& error, absl::Duration since);

  LastCall last_call() const;
  RankState read() const;

 private:
  class Text {
   public:
    // Keeps the end of a text that is too long.
    void write(std::string_view text);
    LastCall::Text read() const;

   private:
    std::array<std::atomic<uint64_t>, sizeof(LastCall::Text) / sizeof(uint64_t)> words_{};
  };
  struct DatedError {
    PackedStatus<4000> error;
    absl::Duration since;
  };

  // The last call's atomics are relaxed: a read that meets a write only garbles a message.
  std::atomic<int> line_{-1};
  // Only the writer reads these three fields.
  const char* written_name_ = nullptr;
  const char* written_file_ = nullptr;
  uint64_t written_group_ = UINT64_MAX;
  Text name_;
  Text file_;
  Text group_;
  alignas(128) SeqLock<WaitReport> report_;
  alignas(128) SeqLock<DatedError> error_;
};

}  // namespace funcol::detail
