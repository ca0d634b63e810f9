#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>

#include "bench/collective.h"
#include "bench/direct_nccl.h"
#include "common/site.h"

namespace funcol::tools::bench {

// One rank's side of one line of the table. A form refers to it.
struct Setting {
  Trial trial;
  ProcessGroup group;
  Site site;
};

// One way of doing what is timed.
class Form {
 public:
  virtual ~Form() = default;

  // Makes new inputs, which differ with `round`.
  virtual absl::Status fill(int round) = 0;
  // Gives the result to the site's stream. On the host, that is to wait for it.
  virtual absl::Status call() = 0;
  // Blocks until the stream has passed the calls, which ends their time.
  virtual absl::Status drain() = 0;
  // A stream also passes a collective that has failed, so this asks funcol how the last one went.
  virtual absl::Status certify() { return absl::OkStatus(); }
  // Of the last call, once drained, on a rank that has one.
  virtual absl::StatusOr<Bytes> result() = 0;
  // How many of its elements are wrong.
  virtual int64_t wrong_in(const Bytes& result, int round) const = 0;
  virtual bool has_result() const = 0;
};

// The functional call, on a tensor of funcol's own, giving a new tensor each time.
std::unique_ptr<Form> out_of_place_form(const Setting& setting);
// The buffer call, on the caller's memory, with the smaller buffer this rank's part of the larger.
std::unique_ptr<Form> in_place_form(const Setting& setting);
// NCCL's call, out of place.
std::unique_ptr<Form> direct_form(const Setting& setting, DirectNccl& nccl);

}  // namespace funcol::tools::bench
