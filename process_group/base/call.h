#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/hash.h"
#include "funcol/process_group/device.h"
#include "funcol/process_group/source_location.h"

namespace funcol::detail {

struct CallName {
  // Calls of different names match if they have the same `matches`, as send and recv do.
  constexpr explicit CallName(const char* name, std::string_view matches = {})
      : text(name), hash(Hash().add_all(matches.empty() ? name : matches).value()) {}

  const char* text;
  uint64_t hash;
};

// One use of an API function by the program: the function's name, the place in the source, and the
// options that all functions share. The work that a call queues is an Operation.
struct Call {
  template <class Options>
  Call(CallName call_name, const Options& options, SourceLocation location)
      : name(call_name),
        where(location),
        timeout(options.timeout),
        stream(options.stream),
        check_first(options.check_first) {
    if constexpr (requires { options.reproducible; }) reproducible = options.reproducible;
    if constexpr (requires { options.native; }) native = options.native;
    if constexpr (requires { options.same_stream; }) same_stream = options.same_stream;
    if constexpr (requires { options.premultiplier; }) {
      premultiplied = options.premultiplier.has_value();
      factor = options.premultiplier.value_or(1);
    }
    if constexpr (requires { options.tag; }) tag = options.tag;
    if constexpr (requires { options.timeout_from_wait; }) {
      timeout_from_wait = options.timeout_from_wait;
    }
  }

  Call tagged(int message_tag) const {
    Call other = *this;
    other.tag = message_tag;
    return other;
  }

  // The call with another hash of its name, so that an uneven form does not match the even form.
  Call variant() const {
    Call other = *this;
    other.name.hash = Hash(name.hash).add(1).value();
    return other;
  }
  // The start of the call's fingerprint. Ranks may differ in `factor`.
  Hash hash() const { return Hash(name.hash).add(reproducible + 2 * native + 4 * premultiplied); }

  CallName name;
  SourceLocation where;
  std::optional<absl::Duration> timeout;
  Stream stream;
  bool check_first;
  bool reproducible = false;
  bool native = false;
  bool same_stream = false;
  // Whether the options had a premultiplier, which is then `factor`.
  bool premultiplied = false;
  double factor = 1;
  bool timeout_from_wait = false;
  // Only for a message.
  int tag = 0;
};

}  // namespace funcol::detail
