#pragma once

#include <absl/status/status.h>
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

// Turns one client's bytes, however they are split, into requests. The parser does no I/O, reads
// each byte once, and allocates only for bytes that have arrived.
class RequestParser {
 public:
  // Takes bytes from the front of `input`: up to the end of a request, which is returned, or else
  // all bytes. An unknown code or a size over the limits fails this and every later call.
  absl::StatusOr<std::optional<Request>> parse(std::string_view& input);

 private:
  enum class Field { kCode, kKeyCount, kBlobLength, kBlob, kNumber, kNone };

  absl::Status finish_field();
  absl::Status finish_code();
  absl::Status finish_key_count();
  absl::Status finish_blob_length();
  void expect(Field field, size_t bytes);
  void expect_blob_or_end();

  absl::Status error_;
  Field field_ = Field::kCode;
  size_t field_size_ = 1;
  std::string field_bytes_;

  Request request_;
  size_t blob_count_ = 0;
  size_t blob_bytes_ = 0;
};

}  // namespace funcol::detail::store
