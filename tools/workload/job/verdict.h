#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <string_view>

#include "common/json.h"

namespace funcol::tools {

// How a case went, on one rank or on all.
struct Verdict {
  // When ranks differ the later kind is reported, as the likelier cause of the other ranks'
  // failures. kInterrupted is the driver's alone: it stopped waiting, so the case neither passed
  // nor failed.
  enum class Kind {
    kPassed,
    kInterrupted,
    kTimeout,
    kError,
    kWrongResult,
    kInvalidCase,
    kNoSharedFolder,
    kLostRank
  };

  Kind kind = Kind::kPassed;
  // The rank that saw what the message says, or -1.
  int rank = -1;
  std::string message = {};
  // How many collectives the case's call issued, if they were counted: over several ranks, the
  // most.
  std::optional<int> collectives = {};

  bool passed() const { return kind == Kind::kPassed; }
  bool interrupted() const { return kind == Kind::kInterrupted; }
};

// Such as "wrong_result".
std::string_view kind_name(Verdict::Kind kind);

Verdict verdict_of(Verdict::Kind kind, const absl::Status& status);
// For what a CaseBody returned.
Verdict verdict_on_rank(int rank, const absl::Status& status);

// Sets "kind", "rank" and "message" in a report's object.
void add_verdict(Json& object, const Verdict& verdict);

// For passing between processes. Bytes that `encode` did not make are never read as a pass.
std::string encode(const Verdict& verdict);
Verdict decode_verdict(std::string_view bytes);

}  // namespace funcol::tools
