// How the launchers of a job's nodes find their places, through the store that node 0 serves.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "funcol/process_group/store.h"
#include "launch/launcher.h"

namespace funcol::tools {

// This node's part of the job.
struct NodeShare {
  uint64_t job_id = 0;
  int store_port = 0;
  int first_rank = 0;
  int world_size = 0;

  std::string node_id() const { return std::to_string(job_id) + '.' + std::to_string(first_rank); }
};

// Marks the processes of one node of a job.
inline constexpr char kNodeIdVariable[] = "FUNCOL_NODE_ID";
// As RANK, which a rank may set anew for a program that it starts.
inline constexpr char kLaunchedRankVariable[] = "FUNCOL_LAUNCHED_RANK";

absl::Status check_node_options(const LaunchOptions& options);

// Waits for every node. Ranks are numbered in the order of the nodes, which may differ in size.
// Node 0 starts the job's store in `server`.
absl::StatusOr<NodeShare> gather_nodes(const LaunchOptions& options,
                                       std::optional<TcpStoreServer>& server);

absl::StatusOr<std::shared_ptr<Store>> reach_node_zero(const LaunchOptions& options,
                                                       absl::Duration timeout);

// "node 2" or "nodes 1, 3".
std::string name_nodes(absl::Span<const int> nodes);

// Counts the nodes that have failed, the first of which describes its failure.
inline constexpr char kNodeFailuresKey[] = "funcol/nodes/failures";
inline constexpr char kFirstNodeFailureKey[] = "funcol/nodes/first_failure";

// Set once a node's launcher has no more use for the store.
std::string node_left_key(int node);
bool node_has_left(Store& store, int node);

}  // namespace funcol::tools
