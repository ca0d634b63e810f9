// A tensor that is spread over a mesh. Every rank of the mesh makes the same calls in the same
// order. A layout that makes no sense gives kInvalidArgument, with the reason, on all of them.
// Other errors, and threads, are as in collectives.h.
//
// A rank that the mesh leaves out may make the same calls. Its piece is empty, with a length of 0
// in each dim, and only a move to another mesh involves it with other ranks.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "funcol/future.h"
#include "funcol/mesh/device_mesh.h"
#include "funcol/mesh/layout.h"
#include "funcol/mesh/placement.h"
#include "funcol/operand.h"
#include "funcol/process_group/source_location.h"
#include "funcol/tensor.h"

namespace funcol {
namespace detail {
struct DTensorAccess;
}  // namespace detail

// The fields that the structs below share with the collectives' options mean the same; see
// options.h.
struct FromLocalOptions {
  std::optional<absl::Duration> timeout = {};
  // The global shape. If unset, it is what the ranks' pieces add up to.
  std::optional<std::vector<int64_t>> shape = {};
  // If false, the ranks do not communicate: `shape` is needed, and each checks only its own piece.
  bool agree = true;
};

struct DistributeOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  // The rank whose tensor counts, as a row-major index into the mesh.
  int source = 0;
};

struct RedistributeOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
  bool reproducible = false;
  // The floating-point dtype in which the data travels, is reduced and arrives. The cast is part of
  // the first copy.
  std::optional<DType> dtype = {};
  bool native = false;
  bool same_stream = false;
};

struct ElementwiseOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  bool check_first = false;
};

struct NormOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  // 1, 2, or infinity for the largest magnitude.
  double order = 2;
  // A mesh dim along which ranks list different tensors, as the stages of a pipeline do. The norm
  // is then of all stages' tensors.
  std::string_view stage_dim = {};
};

// Where a tensor lies, whatever its shape.
struct DTensorSpec {
  DeviceMesh mesh;
  std::vector<Placement> placements;
};

// This rank's piece of a global tensor, with the mesh and the layout. It is a value, as Tensor is.
class DTensor {
 public:
  // Blocks until all ranks of the mesh have compared their pieces. Pieces that do not fit the
  // placements, and replicas whose bits differ, are refused on all of them, and the mesh stays
  // usable. On a GPU a replica is read on its current stream; see Tensor::use_on. A rank
  // outside the mesh needs `options.shape`, and takes only the dtype, device and wrapper of
  // `local`.
  static absl::StatusOr<DTensor> from_local(Tensor local, const DeviceMesh& mesh,
                                            Placements placements,
                                            const FromLocalOptions& options = {},
                                            SourceLocation where = SourceLocation::current());

  // This rank's piece.
  const Tensor& to_local() const& { return local_; }
  // Gives up this DTensor's share, so that writing to the result need not copy.
  Tensor to_local() && { return std::move(local_); }
  // References and spans are good until this DTensor is destroyed or assigned.
  const DeviceMesh& mesh() const { return mesh_; }
  const Layout& layout() const { return layout_; }
  Placements placements() const { return layout_.placements(); }
  DTensorSpec spec() const { return {mesh_, {placements().begin(), placements().end()}}; }
  // The global shape.
  Dims shape() const { return layout_.shape(); }
  DType dtype() const { return local_.dtype(); }
  Device device() const { return local_.device(); }

  // What this rank holds, and what a rank of the mesh's parent group holds.
  ShardExtent shard() const;
  absl::StatusOr<ShardExtent> shard_of(int rank) const;

  // As Tensor's, on this rank's piece and in its own indices. Replicas must all write the same.
  // A rank outside the mesh has nothing to write.
  template <Element T, std::invocable<absl::Span<T>> Function>
  absl::Status write(Function&& function) & {
    return local_.write<T>(std::forward<Function>(function));
  }
  template <std::invocable<absl::Span<std::byte>> Function>
  absl::Status write_bytes(Function&& function) & {
    return local_.write_bytes(std::forward<Function>(function));
  }
  absl::Status copy_from(const Tensor& source, Dims offset = {}, Stream stream = {}) & {
    return mesh_.contains_this_rank() ? local_.copy_from(source, offset, stream) : absl::OkStatus();
  }
  absl::StatusOr<void*> mutable_data() & { return local_.mutable_data(); }

  // As Tensor::wrapped. Every rank gives the same wrapper, which collectives and products check.
  DTensor wrapped(std::shared_ptr<const Wrapper> wrapper) const {
    return {local_.wrapped(std::move(wrapper)), mesh_, layout_};
  }
  DTensor unwrapped() const { return wrapped(nullptr); }
  const std::shared_ptr<const Wrapper>& wrapper() const { return local_.wrapper(); }
  // A view with two dims swapped, whose placements follow the dims.
  absl::StatusOr<DTensor> transpose(int first, int second) const;

  // As Tensor::use_on.
  void use_on(Stream stream) const { local_.use_on(stream); }

 private:
  friend struct detail::DTensorAccess;
  DTensor(Tensor local, const DeviceMesh& mesh, const Layout& layout)
      : local_(std::move(local)), mesh_(mesh), layout_(layout) {}

  Tensor local_;
  DeviceMesh mesh_;
  Layout layout_;
};

// A call's input: a DTensor, an error that becomes the call's result, or a future. A future that
// one of the calls below returned is not waited for; any other is, to learn its layout.
class DTensorOperand {
 public:
  DTensorOperand(DTensor tensor) : tensor_(std::move(tensor)) {}
  DTensorOperand(absl::StatusOr<DTensor> tensor) : tensor_(std::move(tensor)) {}
  DTensorOperand(const Future<DTensor>& future);

  // As Future::wait_on, for code that works on the piece itself.
  absl::StatusOr<DTensor> wait_on(Stream stream) const;

 private:
  friend struct detail::DTensorAccess;

  absl::StatusOr<DTensor> tensor_;
  // Set if the local tensor's storage may still be on its way.
  std::optional<Future<Tensor>> source_;
};

// A call's list of inputs: braces or a vector of operands, or another call's list of results.
class DTensorOperandList {
 public:
  DTensorOperandList(std::initializer_list<DTensorOperand> operands) : operands_(operands) {}
  DTensorOperandList(std::vector<DTensorOperand> operands) : operands_(std::move(operands)) {}
  // Like a span, it refers to `tensors`. A call is done with them when it returns.
  DTensorOperandList(const std::vector<DTensor>& tensors) : tensors_(tensors) {}
  DTensorOperandList(std::vector<DTensor>&& tensors) : operands_(tensors.begin(), tensors.end()) {}
  DTensorOperandList(const std::vector<Future<DTensor>>& futures)
      : operands_(futures.begin(), futures.end()) {}
  DTensorOperandList(const Future<std::vector<DTensor>>& future);

  // As DTensorOperand::wait_on.
  absl::StatusOr<std::vector<DTensor>> wait_on(Stream stream) const;

 private:
  friend struct detail::DTensorAccess;

  // At most one of these has elements.
  absl::Span<const DTensor> tensors_;
  std::vector<DTensorOperand> operands_;
  // Set if the operands come from one call, whose storage may still be on its way.
  std::optional<Future<std::vector<Tensor>>> source_;
};

// Spreads the source rank's `whole`. The others pass its shape and dtype, and a meta tensor will
// do. A future is waited for only if its shape is not yet known.
Future<DTensor> distribute_tensor(Operand whole, const DeviceMesh& mesh, Placements placements,
                                  const DistributeOptions& options = {},
                                  SourceLocation where = SourceLocation::current());

// The same global tensor under other placements, by the steps of RedistributePlan::create.
Future<DTensor> redistribute(DTensorOperand x, Placements placements,
                             const RedistributeOptions& options = {},
                             SourceLocation where = SourceLocation::current());

// The same global tensor on another mesh of the same world. Every rank of either mesh calls. Each
// gets the bytes that it lacks once, and replicas share the sending. Ranks that `mesh`'s parent
// group lacks, as after a shrink, take no part, and the call is refused if it needs them.
Future<DTensor> redistribute(DTensorOperand x, const DeviceMesh& mesh, Placements placements,
                             const RedistributeOptions& options = {},
                             SourceLocation where = SourceLocation::current());

// Replicates along every mesh dim but `kept`, as FSDP and HSDP do under tensor parallelism.
Future<DTensor> unshard(DTensorOperand x, std::string_view kept,
                        const RedistributeOptions& options = {},
                        SourceLocation where = SourceLocation::current());

// As a call for each tensor, but small tensors that take the same kind of step travel together.
// The tensors are on one device, and may differ in all else. If one is refused, all are.
Future<std::vector<DTensor>> redistribute(const DTensorOperandList& tensors, Placements placements,
                                          const RedistributeOptions& options = {},
                                          SourceLocation where = SourceLocation::current());
Future<std::vector<DTensor>> redistribute(const DTensorOperandList& tensors,
                                          absl::Span<const DTensorSpec> specs,
                                          const RedistributeOptions& options = {},
                                          SourceLocation where = SourceLocation::current());
Future<std::vector<DTensor>> unshard(const DTensorOperandList& tensors, std::string_view kept,
                                     const RedistributeOptions& options = {},
                                     SourceLocation where = SourceLocation::current());

// The norm of all elements of the global tensors, which are floats of 16 bits or more on `mesh` or
// on parts of it. Every rank of `mesh` calls and gets the same bits, and a rank outside it gets 0.
// It waits for the tensors, reduces any Partials, and reads the pieces on the host before it
// returns. Ranks of one stage whose lists have different norms get kInvalidArgument.
Future<double> norm(const DTensorOperandList& tensors, const DeviceMesh& mesh,
                    const NormOptions& options = {},
                    SourceLocation where = SourceLocation::current());

// The global tensor, on every rank of the mesh.
Future<Tensor> full_tensor(DTensorOperand x, const RedistributeOptions& options = {},
                           SourceLocation where = SourceLocation::current());

// The gradient of the input of `redistribute` or `unshard`, which had the placements `from`, given
// that of its result under any placements. The result has the placements `from`, except that a
// Partial becomes Replicate wherever `gradient` is not itself Partial. Nothing is divided.
Future<DTensor> redistribute_adjoint(DTensorOperand gradient, Placements from,
                                     const RedistributeOptions& options = {},
                                     SourceLocation where = SourceLocation::current());
// The same for a move from `mesh` to another.
Future<DTensor> redistribute_adjoint(DTensorOperand gradient, const DeviceMesh& mesh,
                                     Placements from, const RedistributeOptions& options = {},
                                     SourceLocation where = SourceLocation::current());

// From one piece of each operand to a tensor of that shape. It runs on the calling thread.
using ElementwiseFunction =
    absl::FunctionRef<absl::StatusOr<Tensor>(absl::Span<const Tensor> pieces)>;

// Applies `function`, which must treat each element by itself, to this rank's pieces of operands
// with one shape. It first waits for them and brings all to the first operand's placements, with
// every Partial reduced, so the function need not be linear. A result with no wrapper gets the
// first operand's. An error or an exception from the function is passed on, and counts as a refused
// call.
absl::StatusOr<DTensor> elementwise(absl::Span<const DTensorOperand> operands,
                                    ElementwiseFunction function,
                                    const ElementwiseOptions& options = {},
                                    SourceLocation where = SourceLocation::current());

// Such as "DTensor([8, 4] as {dp=2: S(0)}, local float32[4, 4] {1, 2, ...})".
std::string to_string(const DTensor& tensor);
std::ostream& operator<<(std::ostream& out, const DTensor& tensor);

}  // namespace funcol
