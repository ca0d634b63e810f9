#include "transport/packed_status.h"

#include <absl/strings/cord.h>

namespace funcol::detail {
namespace {

constexpr char kCauseUrl[] = "funcol/cause";

}  // namespace

std::string encoded_cause(const absl::Status& error) {
  const auto payload = error.GetPayload(kCauseUrl);
  return payload ? std::string(*payload).substr(0, kMostCauseBytes - 1) : std::string();
}

absl::Status with_encoded_cause(absl::Status error, std::string_view encoded) {
  if (!encoded.empty()) {
    error.SetPayload(kCauseUrl, absl::Cord(absl::string_view(encoded.data(), encoded.size())));
  }
  return error;
}

}  // namespace funcol::detail
