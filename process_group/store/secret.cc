#include "store/secret.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include <algorithm>
#include <cerrno>

#include "base/status.h"
#include "store/protocol.h"

namespace funcol::detail::store {
namespace {

// VALIDATE and PING, each a code and a number.
constexpr size_t kGreetingBytes = 2 * (sizeof(Code) + sizeof(uint32_t));

}  // namespace

absl::Status secret_needed(const std::string& endpoint) {
  return invalid("a store that other hosts can reach, as at ", endpoint, ", needs a secret: set ",
                 kSecretVariable, " to the same random text on every host, such as the output of ",
                 "`openssl rand -hex 16`");
}

absl::StatusOr<std::string> make_challenge() {
  std::string challenge(kChallengeBytes, '\0');
  // So few bytes come whole or not at all.
  while (getrandom(challenge.data(), challenge.size(), 0) < 0) {
    if (errno != EINTR) return system_error("getrandom", errno);
  }
  return challenge;
}

absl::StatusOr<std::string> make_proof(Prover prover, std::string_view secret,
                                       std::string_view challenges) {
  // A server's thread may outlive main, so OpenSSL must not free its tables at exit.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::string message = prover == Prover::kClient ? "funcol store client" : "funcol store server";
  message.append(challenges);
  std::string proof(kProofBytes, '\0');
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           reinterpret_cast<unsigned char*>(proof.data()), nullptr) == nullptr) {
    return absl::InternalError("OpenSSL could not compute an HMAC-SHA-256 of the job's secret");
  }
  return proof;
}

bool same_proof(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

absl::Status SecretGate::advance(std::string_view& input, std::string& output) {
  while (!input.empty() && !is_open()) {
    if (stage_ == Stage::kShut) return absl::PermissionDeniedError("it has been refused");
    const bool greets = stage_ == Stage::kGreeting;
    const size_t size = greets ? kGreetingBytes : kChallengeBytes + kProofBytes;
    const size_t taken = std::min(size - received_.size(), input.size());
    received_.append(input.substr(0, taken));
    input.remove_prefix(taken);
    if (received_.size() < size) break;
    stage_ = Stage::kShut;
    const std::string message = std::exchange(received_, {});
    FUNCOL_RETURN_IF_ERROR(greets ? answer_greeting(message, output)
                                  : answer_proof(message, output));
  }
  return absl::OkStatus();
}

absl::Status SecretGate::answer_greeting(const std::string& message, std::string& output) {
  if (!message.starts_with(pack(Code::kValidate, kValidateMagic, Code::kPing))) {
    return absl::PermissionDeniedError("it did not offer the job's secret");
  }
  output += pack(kSecretWanted) + challenge_;
  stage_ = Stage::kProof;
  return absl::OkStatus();
}

absl::Status SecretGate::answer_proof(std::string_view message, std::string& output) {
  const std::string challenges = challenge_ + std::string(message.substr(0, kChallengeBytes));
  FUNCOL_ASSIGN_OR_RETURN(const std::string due, make_proof(Prover::kClient, secret_, challenges));
  if (!same_proof(message.substr(kChallengeBytes), due)) {
    output += pack(kSecretRefused);
    return absl::PermissionDeniedError("it does not have the job's secret");
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::string own, make_proof(Prover::kServer, secret_, challenges));
  output += pack(kSecretAccepted) + own;
  stage_ = Stage::kOpen;
  return absl::OkStatus();
}

}  // namespace funcol::detail::store
