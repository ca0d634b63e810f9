#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "funcol/process_group/process_group.h"
#include "workload/case.h"
#include "workload/job/job.h"
#include "workload/job/message_socket.h"

namespace funcol::tools {

// One rank's side of running cases together. Lines and verdicts travel on the world's group, and
// cases run on a mesh of their own, so a case that fails its groups does not harm the next.
class CaseRunner {
 public:
  CaseRunner(const ProcessGroup& world, JobOptions options);

  int size() const { return world_.size(); }

  // On rank 0: runs the driver's cases on all ranks until the driver hangs up, and then makes
  // `follow` return on the other ranks. A request is a CaseFolder's path, a NUL and a case's line.
  void lead(const MessageSocket& driver);
  // On the other ranks: runs what rank 0 leads. An error means that the job fell apart.
  absl::Status follow();

 private:
  // Every rank gets rank 0's `line`.
  absl::StatusOr<std::string> share_line(std::string line) const;
  // An error means that the world's group has failed, and so the job is lost.
  // Only rank 0 knows `folder`.
  absl::StatusOr<Verdict> run_together(const absl::StatusOr<Case>& parsed, std::string folder);
  // Makes rank 0's `folder`, and tells every rank its path. Passes if the first `ranks` see it.
  absl::StatusOr<Verdict> share_folder(std::string& folder, int ranks) const;
  Verdict run_here(const absl::StatusOr<Case>& parsed, const std::string& folder);
  absl::Status use_mesh(const MeshSpec& spec);
  absl::StatusOr<std::vector<Verdict>> share_verdicts(const Verdict& own) const;

  ProcessGroup world_;
  JobOptions options_;
  // The last case's mesh, kept for the next. A rank outside the mesh has only the spec.
  MeshSpec spec_;
  std::optional<DeviceMesh> mesh_;
  int64_t cases_run_ = 0;
};

}  // namespace funcol::tools
