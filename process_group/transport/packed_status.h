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

template <size_t kBytes>
struct FixedText {
  // Keeps both ends of a text that is too long, since a call's source line comes last.
  void assign(std::string_view text) {
    constexpr std::string_view kGap = " ... ";
    bytes.fill('\0');
    if (text.size() < kBytes) {
      text.copy(bytes.data(), text.size());
      return;
    }
    constexpr size_t kEnd = (kBytes - 1 - kGap.size()) / 2;
    text.copy(bytes.data(), kEnd);
    kGap.copy(bytes.data() + kEnd, kGap.size());
    text.copy(bytes.data() + kEnd + kGap.size(), kEnd, text.size() - kEnd);
  }
  std::string_view view() const { return bytes.data(); }

  std::array<char, kBytes> bytes{};
};

}  // namespace funcol::detail
