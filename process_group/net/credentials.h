// How the two ends of a connection prove that they belong to the job. The proofs travel in
// libfabric's request for the connection and in its answer, so they cost no round trip.
#pragma once

#include <absl/status/statusor.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace funcol::detail::net {

// Names a connection, at one of its ends.
struct ConnectionKey {
  friend auto operator<=>(const ConnectionKey&, const ConnectionKey&) = default;

  // The rank of the world at the other end.
  int peer = 0;
  uint64_t channel = 0;
};

// A proof is an HMAC of both ranks and the channel, so it is of no use for any other connection.
class Credentials {
 public:
  Credentials() = default;
  // `job_key` is known only to the job's ranks, and is new for each world.
  Credentials(int rank, std::string job_key) : rank_(rank), job_key_(std::move(job_key)) {}

  int rank() const { return rank_; }

  // At most 56 bytes, which is what InfiniBand carries. RDMA may pad a request or an answer.
  absl::StatusOr<std::string> request(ConnectionKey key) const;
  // Returns the connection that `request` asks for, if its proof is right.
  std::optional<ConnectionKey> check_request(std::string_view request) const;

  absl::StatusOr<std::string> answer(ConnectionKey key) const;
  bool check_answer(ConnectionKey key, std::string_view answer) const;

 private:
  int rank_ = 0;
  std::string job_key_;
};

}  // namespace funcol::detail::net
