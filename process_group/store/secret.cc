#include "store/secret.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include <cerrno>

#include "base/status.h"
#include "store/protocol.h"

namespace funcol::detail::store {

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

absl::StatusOr<bool> HandshakeGate::advance(std::string_view& input, std::string& output) {
  const std::string validate = pack(Code::kValidate, kValidateMagic);
  if (!fill_to(greeting_, sizeof(Code), input)) return false;
  if (greeting_[0] != validate[0]) return invalid("it does not speak the store's protocol");
  if (!fill_to(greeting_, validate.size(), input)) return false;
  if (!greeting_.starts_with(validate)) return invalid("VALIDATE had the wrong number");
  if (secret_.empty()) return true;

  const std::string with_ping = validate + pack(Code::kPing);
  if (!fill_to(greeting_, with_ping.size() + sizeof(uint32_t), input)) return false;
  if (!greeting_.starts_with(with_ping)) {
    return absl::PermissionDeniedError("it did not offer the job's secret");
  }
  if (!std::exchange(challenged_, true)) output += pack(kSecretWanted) + challenge_;

  if (!fill_to(answer_, kChallengeBytes + kProofBytes, input)) return false;
  const std::string challenges = challenge_ + answer_.substr(0, kChallengeBytes);
  FUNCOL_ASSIGN_OR_RETURN(const std::string due, make_proof(Prover::kClient, secret_, challenges));
  if (!same_proof(answer_.substr(kChallengeBytes), due)) {
    output += pack(kSecretRefused);
    return absl::PermissionDeniedError("it does not have the job's secret");
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::string own, make_proof(Prover::kServer, secret_, challenges));
  output += pack(kSecretAccepted) + own;
  return true;
}

}  // namespace funcol::detail::store
