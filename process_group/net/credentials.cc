#include "net/credentials.h"

#include "base/status.h"
#include "net/bytes.h"
#include "store/secret.h"

namespace funcol::detail::net {
namespace {

using store::Prover;

absl::StatusOr<std::string> prove(Prover prover, std::string_view job_key, int from, int to,
                                  uint64_t channel) {
  return store::make_proof(prover, job_key, Writer().put(from).put(to).put(channel).bytes());
}

bool begins_with_proof(std::string_view bytes, const absl::StatusOr<std::string>& proof) {
  return proof.ok() && store::same_proof(bytes.substr(0, store::kProofBytes), *proof);
}

}  // namespace

absl::StatusOr<std::string> Credentials::request(ConnectionKey key) const {
  FUNCOL_ASSIGN_OR_RETURN(const std::string proof,
                          prove(Prover::kClient, job_key_, rank_, key.peer, key.channel));
  return Writer().put(rank_).put(key.channel).bytes() + proof;
}

std::optional<ConnectionKey> Credentials::check_request(std::string_view request) const {
  Reader reader(request);
  const ConnectionKey key{reader.get<int>(), reader.get<uint64_t>()};
  const bool proved = begins_with_proof(
      reader.rest(), prove(Prover::kClient, job_key_, key.peer, rank_, key.channel));
  return proved ? std::optional(key) : std::nullopt;
}

absl::StatusOr<std::string> Credentials::answer(ConnectionKey key) const {
  return prove(Prover::kServer, job_key_, rank_, key.peer, key.channel);
}

bool Credentials::check_answer(ConnectionKey key, std::string_view answer) const {
  return begins_with_proof(answer, prove(Prover::kServer, job_key_, key.peer, rank_, key.channel));
}

}  // namespace funcol::detail::net
