#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "net/schedule.h"
#include "transport/transfer.h"

namespace funcol::detail::net {

// How every transfer between hosts begins. The hosts' leaders compare fingerprints by Bruck's
// all-gather, in log2(hosts) steps. Who sends to whom does not depend on the call, so ranks that
// disagree still meet, and leave their connections in step.
//
// A small transfer's inputs travel in the same messages. Each rank then works out its own result
// from all of them, which gives a reduction the bits that it has in shared memory.
class EagerExchange {
 public:
  // The most that all ranks' inputs may come to.
  static constexpr int64_t kMostBytes = 64 << 10;

  static int64_t longest_message() { return int64_t{sizeof(Header)} + kMostBytes; }

  explicit EagerExchange(const Topology& topology) : topology_(topology) {}

  // Reads the input if it is small, and adds the exchange's steps. `disagreed_locally` is to become
  // true if the first of this host's transfers finds that its ranks disagree.
  void plan(const Transfer& transfer, Schedule& schedule, const bool& disagreed_locally);
  // Whether the steps carry the transfer's data.
  bool carries_data() const { return piece_bytes_ >= 0; }

  // The next two functions are for when the steps have been taken.
  bool agreed() const;
  // Writes the output.
  void collect(const Transfer& transfer);

 private:
  // Begins each message.
  struct Header {
    uint64_t fingerprint;
    // Whether all ranks that the sender has heard of have that fingerprint.
    uint64_t agreed;
  };

  void choose_layout(const Transfer& transfer);
  void read_input(const Transfer& transfer);
  void gather_within_host(Schedule& schedule);
  void exchange_between_hosts(Schedule& schedule);
  void merge(std::byte* message, int64_t bytes);

  // The length of the slots of `count` hosts from `first` on.
  int64_t bytes_on(int first, int count) const;
  std::byte* slot_of(int rank) const;
  Header& header() const { return *reinterpret_cast<Header*>(buffer_.get()); }
  std::byte* slots() const { return buffer_.get() + sizeof(Header); }

  const Topology& topology_;
  // A header, and then a slot for each sender: this host's first, and then the next host's.
  std::unique_ptr<std::byte[]> buffer_;
  uint64_t fingerprint_ = 0;
  // Negative unless the steps carry the data.
  int64_t piece_bytes_ = -1;
  // A rank's slot has its input, less any piece for the rank itself.
  int64_t slot_bytes_ = 0;
  // kNobody if all ranks send.
  int sole_sender_ = kNobody;
  std::vector<std::byte> own_piece_;
  std::vector<const std::byte*> terms_;
};

}  // namespace funcol::detail::net
