// Rank 0's control plane, which knows of the other ranks only what a test tells it.
#pragma once

#include <map>
#include <vector>

#include "transport/control_plane.h"

namespace funcol::test {

class FakeControlPlane final : public detail::ControlPlane {
 public:
  FakeControlPlane() : ControlPlane(published_) {}

  uint64_t failures() const override { return 0; }
  detail::RankState state_of(int world_rank) override {
    states[world_rank].rank = world_rank;
    return states[world_rank];
  }
  void probe(int world_rank, absl::Duration /*since*/) override { probed.push_back(world_rank); }

  // A rank whose `probe` is left alone is on this host.
  std::map<int, detail::RankState> states;
  std::vector<int> probed;

 private:
  detail::PublishedState published_;
};

}  // namespace funcol::test
