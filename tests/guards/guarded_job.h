// Jobs of guarded_rank processes, started one by one, where nobody ends the others when one fails.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "funcol/process_group/store.h"
#include "support/subprocess.h"

namespace funcol::test {

using Variables = std::map<std::string, std::string>;
using RankProcess = std::unique_ptr<Subprocess>;

enum class StoreServer { kRankZero, kLauncher };

// Ranks have ten minutes, and their processes one: whatever ends in time was not a timeout.
class GuardedJob {
 public:
  GuardedJob(int size, StoreServer server, Variables variables = {});

  // Returns once the rank is about to call init. `changes` replace the job's variables.
  RankProcess start(int rank, const std::vector<std::string>& arguments = {"reduce"},
                    Variables changes = {}) const;
  // Rank 0 comes last, so that the others are waiting for it. If `special_rank` is one of them, it
  // also gets `special_arguments`.
  std::vector<RankProcess> start_all(const std::string& part, int special_rank = -1,
                                     const std::vector<std::string>& special_arguments = {}) const;

  int port() const { return port_; }
  // Only where the test is the launcher.
  const TcpStoreServer& store() const { return *store_; }

 private:
  int size_;
  Variables variables_;
  std::optional<TcpStoreServer> store_;
  int port_;
};

// Requires that the rank ended with right values and nothing leaked, and gives its status as text.
std::string outcome_of(const RankProcess& rank);

// Requires that `outcome` has each of `parts`.
void require_parts(const std::string& outcome, const std::vector<std::string>& parts);

}  // namespace funcol::test
