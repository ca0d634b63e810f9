// Rank 0's backend, which knows of the other ranks only what a test tells it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "transport/backend.h"

namespace funcol::test {

class FakeBackend final : public detail::Backend {
 public:
  uint64_t world_id() const override { return 1; }
  int rank() const override { return 0; }
  int size() const override { return 64; }
  detail::Doorbell& doorbell() override { return bell_; }
  bool oversubscribed() const override { return false; }
  absl::StatusOr<std::unique_ptr<detail::Membership>> join(uint64_t /*key*/, uint64_t /*parent*/,
                                                           absl::Span<const int> /*world_ranks*/,
                                                           int /*rank*/) override {
    return absl::UnimplementedError("this backend joins no group");
  }
  void note_call(const detail::CallNote& /*note*/) override {}
  std::string last_call(int /*world_rank*/) const override { return {}; }
  uint64_t failures() const override { return 0; }
  void post_waits(const detail::WaitReport& /*report*/) override {}
  void post_plight(const detail::ErrorReport& /*report*/) override {}
  detail::ErrorReport plight_of(int world_rank) const override {
    return plights.contains(world_rank) ? plights.at(world_rank) : detail::ErrorReport();
  }

  detail::WaitReport waits_of(int world_rank) const override {
    return reports.contains(world_rank) ? reports.at(world_rank) : detail::WaitReport();
  }
  detail::ProbeState ask_after(int world_rank, absl::Duration since) override {
    if (since != detail::kLongAgo) asked.push_back(world_rank);
    return contacts[world_rank];
  }

  std::map<int, detail::WaitReport> reports;
  std::map<int, detail::ErrorReport> plights;
  // A rank with none is on this host.
  std::map<int, detail::ProbeState> contacts;
  std::vector<int> asked;

 private:
  detail::Doorbell bell_;
};

}  // namespace funcol::test
