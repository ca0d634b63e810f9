#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/protocol.h"

namespace funcol::detail::store {

struct Request {
  Code code = Code::kValidate;
  // Keys and values, in the order sent.
  std::vector<std::string> blobs = {};
  // VALIDATE's magic number, ADD's amount or PING's nonce.
  int64_t number = 0;

  friend bool operator==(const Request&, const Request&) = default;
};

// Turns one client's bytes, however they are split, into requests. The parser does no I/O, copies
// each byte once, and allocates only for bytes that have arrived.
class RequestParser {
 public:
  // Takes bytes from the front of `input`: up to the end of a request, which is returned, or else
  // all bytes. An unknown code or a size over the limits fails this and every later call.
  absl::StatusOr<std::optional<Request>> parse(std::string_view& input);

 private:
  // What has arrived of the current request. `header_` is the code, and the count of items if any.
  std::string header_;
  std::vector<std::string> blobs_;
  size_t blob_bytes_ = 0;
  std::string next_length_;
  std::string next_blob_;
  std::string number_;
};

}  // namespace funcol::detail::store
