// How a client and a server prove to each other that they have the job's secret, without sending
// it. A client begins as PyTorch's does, so that it can also use a server that has no secret.
//
//   client: VALIDATE, PING and its number
//   server: kSecretWanted in place of the echo, and a challenge
//   client: a challenge of its own, and its proof
//   server: kSecretRefused, or kSecretAccepted and its proof
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace funcol::detail::store {

inline constexpr char kSecretVariable[] = "FUNCOL_JOB_SECRET";

inline constexpr uint32_t kSecretWanted = 0x31544553;
inline constexpr uint8_t kSecretRefused = 0;
inline constexpr uint8_t kSecretAccepted = 1;
inline constexpr size_t kChallengeBytes = 32;
inline constexpr size_t kProofBytes = 32;

// The error for a store that other hosts are to reach at `endpoint`, and that has no secret.
absl::Status secret_needed(const std::string& endpoint);

absl::StatusOr<std::string> make_challenge();

// The two sides' proofs differ, so that neither can be sent back as the other.
enum class Prover { kClient, kServer };

// HMAC-SHA-256 of the server's challenge followed by the client's.
absl::StatusOr<std::string> make_proof(Prover prover, std::string_view secret,
                                       std::string_view challenges);
// Takes a time that does not tell where the proofs differ.
bool same_proof(std::string_view left, std::string_view right);

// The server's side of the handshake with one client, before which no request is read. With no
// secret, the handshake is VALIDATE alone. Does no I/O, and holds only the handshake's few bytes.
class HandshakeGate {
 public:
  // `secret` must outlive the gate.
  HandshakeGate(std::string_view secret, std::string challenge)
      : secret_(secret), challenge_(std::move(challenge)) {}

  // Takes the handshake's bytes from the front of `input`, and appends the answers to `output`.
  // Returns true once the client is admitted, after which no call may follow. An error is final:
  // the caller sends `output` and drops the client.
  absl::StatusOr<bool> advance(std::string_view& input, std::string& output);

 private:
  std::string_view secret_;
  std::string challenge_;
  bool challenged_ = false;
  // What has arrived of the client's two messages.
  std::string greeting_;
  std::string answer_;
};

}  // namespace funcol::detail::store
