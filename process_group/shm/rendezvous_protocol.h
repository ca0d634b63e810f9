// What passes between the ranks of a rendezvous. The unique id's first fields, WireStatus and Hello
// stay as they are in every version, so that a rank of another build can say why it cannot join.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <string>

#include "base/hash.h"
#include "base/status.h"
#include "memory/heap_file.h"
#include "shm/host.h"
#include "shm/segment.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// Change the version with any message here, and with the layout or meaning of anything in shared
// memory.
inline constexpr int kProtocolVersion = 9;

// Catches builds whose shared structures differ though nobody changed the version.
inline constexpr uint32_t kLayout = static_cast<uint32_t>(Hash()
                                                              .add(sizeof(RankPage))
                                                              .add(sizeof(Directory))
                                                              .add(sizeof(BlockHeader))
                                                              .add(sizeof(HeapFile::Header))
                                                              .add(sizeof(Slot))
                                                              .add(kSlotBytes)
                                                              .value());

struct UniqueId {
  static absl::StatusOr<UniqueId> parse(const std::string& words) {
    std::istringstream parser(words);
    parser.imbue(std::locale::classic());
    if (UniqueId id{.layout = 0}; parser >> id.version >> id.socket >> id.secret) {
      parser >> id.layout;
      return id;
    }
    return absl::FailedPreconditionError(
        "the store holds no unique id that this version of funcol can read");
  }
  std::string to_string() const { return text(version, ' ', socket, ' ', secret, ' ', layout); }
  std::string socket_name() const { return text("funcol-", socket); }

  absl::Status check_build() const {
    if (version == kProtocolVersion && layout == kLayout) return absl::OkStatus();
    return absl::FailedPreconditionError(
        text("it runs another build of funcol (protocol ", kProtocolVersion, ", layout ", kLayout,
             ") than rank 0 (protocol ", version, ", layout ", layout, ")"));
  }

  int version = kProtocolVersion;
  uint64_t socket = 0;
  // Socket names are public, so the secret is what keeps another job's ranks out.
  uint64_t secret = 0;
  uint32_t layout = kLayout;
};

struct WireStatus {
  static WireStatus of(const absl::Status& status) {
    WireStatus wire{.code = status.code()};
    status.message().copy(wire.message.data(), wire.message.size());
    return wire;
  }
  absl::Status get() const {
    return {code, std::string(message.begin(), std::ranges::find(message, '\0'))};
  }

  absl::StatusCode code = absl::StatusCode::kOk;
  std::array<char, 1020> message{};
};

// A client's first message. Unless the client has failed, its heap's descriptor comes along.
struct Hello {
  uint64_t secret = 0;
  int64_t timeout_ms = 0;
  int32_t rank = 0;
  int32_t size = 0;
  WireStatus status = {};
};

// Every later message, in either direction: an error, or a go-ahead that may carry heaps.
struct Reply {
  uint64_t board = 0;
  WireStatus status = {};
};

// The server's answer to a connection that it had no room for.
inline constexpr absl::StatusCode kComeAgain = absl::StatusCode::kAborted;

}  // namespace funcol::detail::shm
