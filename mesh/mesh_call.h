// libfuncol exports this class for funcol::matmul, so the header includes nothing above base/.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/call.h"
#include "funcol/mesh/dtensor.h"

namespace funcol::detail {

// A call's place in the order of a mesh's calls, which it takes whether or not it moves data.
class MeshCall {
 public:
  explicit MeshCall(const Call& call);
  MeshCall(const MeshCall&) = delete;
  MeshCall& operator=(const MeshCall&) = delete;
  ~MeshCall();

  // Counts the call on a mesh, only once for each mesh. A failed future still names its
  // mesh, and a bare error names none.
  void enter(const DeviceMesh& mesh);
  void enter(const DTensorOperand& operand);
  // Returns the first bare error in the list.
  absl::Status enter(const DTensorOperandList& list);

  // Starts to compare `arguments` on all ranks of the mesh that was entered first, if this rank is
  // among them.
  void compare(std::string arguments);
  // Blocks until the comparison has ended, if `compare` was called.
  absl::Status await_agreement() const;

  // Other ranks may have accepted the call, and be waiting in any group of the mesh. So the refusal
  // takes a place in each, where it matches their refusal of the same call or else shows the
  // disagreement. Returns `error`.
  absl::Status refuse(const absl::Status& error) const;

 private:
  struct Entry {
    DeviceMesh mesh;
    // Among the calls on that mesh, from 1.
    uint64_t number;
  };

  Call call_;
  absl::InlinedVector<Entry, 1> entries_;
  std::optional<Work> comparison_;
};

}  // namespace funcol::detail
