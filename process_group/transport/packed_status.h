// An error in the fixed size in which it passes between ranks. Its FailureCause travels with it, as
// a payload that a backend does not look into.
#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace funcol::detail {

// The payload has room for hundreds of separate runs of ranks, and leaves out any beyond that.
inline constexpr size_t kMostCauseBytes = 4000;
// Empty if the error has no cause attached.
std::string encoded_cause(const absl::Status& error);
absl::Status with_encoded_cause(absl::Status error, std::string_view encoded);

// How much of its message a group's failure keeps, whether it is announced on one host or several.
inline constexpr size_t kMostAnnouncedBytes = 12000;

// Has no initializers, so that a text in fresh shared memory takes no page until it is assigned.
template <size_t kBytes>
struct FixedText {
  // Keeps both ends of a text that is too long, since a call's source line comes last.
  void assign(std::string_view text) {
    constexpr std::string_view kGap = " ... ";
    constexpr size_t kEnd = (kBytes - kGap.size()) / 2;
    length = text.copy(bytes.data(), text.size() <= kBytes ? kBytes : kEnd);
    if (length == text.size()) return;
    length += kGap.copy(bytes.data() + length, kGap.size());
    length += text.copy(bytes.data() + length, kEnd, text.size() - kEnd);
  }
  std::string_view view() const { return {bytes.data(), length}; }

  size_t length;
  std::array<char, kBytes> bytes;
};

template <size_t kMessageBytes>
struct PackedStatus {
  void assign(const absl::Status& status) {
    code = status.code();
    message.assign({status.message().data(), status.message().size()});
    cause.assign(encoded_cause(status));
  }
  absl::Status unpack() const {
    return with_encoded_cause({code, std::string(message.view())}, cause.view());
  }

  absl::StatusCode code;
  FixedText<kMessageBytes> message;
  FixedText<kMostCauseBytes> cause;
};

}  // namespace funcol::detail
