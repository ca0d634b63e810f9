#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "transport/backend.h"

namespace funcol::detail::shm {

// A rank's latest call, where other ranks can read it even if that rank is paused. All of it is
// relaxed: a read that meets a write only garbles a message.
class LastCall {
 public:
  // Only the rank itself. A text is copied only when it differs from the call before's.
  void write(const CallNote& note);
  std::string read() const;

 private:
  class Text {
   public:
    // Keeps the end of a text that is too long.
    void write(std::string_view text);
    std::string read() const;

   private:
    std::array<std::atomic<uint64_t>, 16> words_{};
  };

  std::atomic<int> line_{-1};
  // The writer's own.
  const char* written_name_ = nullptr;
  const char* written_file_ = nullptr;
  uint64_t written_group_ = UINT64_MAX;
  Text name_;
  Text file_;
  Text group_;
};

}  // namespace funcol::detail::shm
