// ProcessGroup's collectives whose pieces lie apart, or differ in length.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "runtime/buffer_calls.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

using Buffers = std::vector<ConstBuffer>;

std::vector<int64_t> counts_of(const Buffers& buffers) {
  std::vector<int64_t> counts(buffers.size());
  std::ranges::transform(buffers, counts.begin(), &ConstBuffer::count);
  return counts;
}

// A side that the pattern cuts has a buffer for each rank, and any other side has one buffer. In an
// all-gather and a reduce-scatter every rank knows every count, so the fingerprint covers the
// counts. Any other call begins with a SizeExchange.
class BufferListOp : public Operation {
 public:
  BufferListOp(const Call& call, const ProcessGroup& group, const Collective& collective,
               Buffers inputs, Buffers outputs)
      : Operation(call.variant()),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        collective_(collective),
        world_ranks_(group.world_ranks()),
        rank_(group.rank()) {
    if (!collective.reads_input(rank_)) inputs_.clear();
    if (!collective.writes_output(rank_)) outputs_.clear();
  }

  virtual absl::Status check() const {
    FUNCOL_RETURN_IF_ERROR(collective_.check_root(size()));
    const Pattern pattern = collective_.pattern;
    if (collective_.reads_input(rank_)) {
      FUNCOL_RETURN_IF_ERROR(check_side("input", inputs_, cuts_input(pattern)));
    }
    if (collective_.writes_output(rank_)) {
      FUNCOL_RETURN_IF_ERROR(check_side("output", outputs_, cuts_output(pattern)));
    }
    FUNCOL_RETURN_IF_ERROR(collective_.check_op(call(), first().dtype));
    if (inputs_.empty() || outputs_.empty()) return check_overlap();
    FUNCOL_RETURN_IF_ERROR(check_alike("input", inputs_[0], "output", outputs_[0]));
    if (pattern != Pattern::kAllToAll && own(inputs_).count != own(outputs_).count) {
      return invalid("this rank's own piece has ", own(inputs_).count,
                     " elements in the input, but ", own(outputs_).count, " in the output");
    }
    return check_overlap();
  }

  std::optional<Device> device() const override { return first().device; }

  void input_meta(TensorMeta& operands) const override {
    const Buffers& side = inputs_.empty() ? outputs_ : inputs_;
    int64_t bytes = 0;
    for (const ConstBuffer& buffer : side) bytes += bytes_of(buffer);
    operands.set(side.size(), first().dtype, {first().count}, bytes);
  }

  absl::Status begin(Transfer& transfer) override {
    Hash hash = collective_.hash(call()).add(first().dtype);
    if (!all_know_counts()) {
      sizes_.begin(transfer, hash, counts_by_peer(inputs_, cuts_input(collective_.pattern)),
                   counts_by_peer(outputs_, cuts_output(collective_.pattern)));
      return absl::OkStatus();
    }
    const std::vector<int64_t> counts =
        counts_of(cuts_input(collective_.pattern) ? inputs_ : outputs_);
    transfer.fingerprint = hash.add_all(counts).value();
    plan_data(transfer);
    if (std::ranges::count(counts, counts[0]) == size()) {
      mark_pieces_equal(transfer, bytes_of(first()), outputs_.data());
    }
    return absl::OkStatus();
  }

  DryRunResult dry_run(const Communicator& group) override {
    Transfer data;
    plan_data(data);
    return {Operation::dry_run(group).fingerprint, data.bytes_sent(rank_, size())};
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (all_know_counts() || !sizes_.just_finished()) return false;
    FUNCOL_RETURN_IF_ERROR(sizes_.received(world_ranks_, rank_, "", " elements").status());
    plan_data(transfer);
    return true;
  }

  std::string arguments() const override {
    const auto describe = [](std::string_view role, const Buffers& side) {
      return side.empty() ? "" : text(", ", role, " counts ", bracketed(counts_of(side)));
    };
    return text("buffers of ", first().dtype, first().device.is_cpu() ? "" : " on a GPU",
                describe("input", inputs_), describe("output", outputs_), collective_.describe_op(),
                collective_.describe_root());
  }

 protected:
  int size() const { return static_cast<int>(world_ranks_.size()); }

  // Each is empty on a rank that does not use it.
  Buffers inputs_;
  Buffers outputs_;

 private:
  bool all_know_counts() const {
    return collective_.pattern == Pattern::kAllGather ||
           collective_.pattern == Pattern::kReduceScatter;
  }
  // A refused call may have no buffer at all.
  ConstBuffer first() const {
    return !inputs_.empty() ? inputs_[0] : !outputs_.empty() ? outputs_[0] : ConstBuffer();
  }
  const ConstBuffer& own(const Buffers& side) const { return side[side.size() == 1 ? 0 : rank_]; }

  // A side that is not cut goes to the root, or comes from it.
  std::vector<int64_t> counts_by_peer(const Buffers& side, bool cut) const {
    if (cut && !side.empty()) return counts_of(side);
    std::vector<int64_t> counts(size());
    if (!side.empty()) counts[collective_.root] = side[0].count;
    return counts;
  }

  absl::Status check_side(std::string_view role, const Buffers& side, bool cut) const {
    if (!cut) return check_buffer(role, side[0]);
    if (std::ssize(side) != size()) {
      return invalid("there are ", side.size(), " ", role, "s for a group of ", size());
    }
    for (int peer = 0; peer < size(); ++peer) {
      const auto check_piece = [&](std::string_view first_role, std::string_view piece_role) {
        FUNCOL_RETURN_IF_ERROR(check_buffer(piece_role, side[peer]));
        return check_alike(first_role, side[0], piece_role, side[peer]);
      };
      // The words are put together only for an error.
      if (check_piece({}, {}).ok()) continue;
      return check_piece(text(role, " for rank 0"), text(role, " for rank ", peer));
    }
    return absl::OkStatus();
  }

  // Inputs may overlap each other, and this rank's own piece may be in place.
  absl::Status check_overlap() const {
    struct Extent {
      uintptr_t start;
      uintptr_t end;
      bool written;
    };
    const bool in_place = collective_.pattern != Pattern::kAllToAll && !inputs_.empty() &&
                          !outputs_.empty() && own(inputs_).data == own(outputs_).data;
    std::vector<Extent> extents;
    extents.reserve(inputs_.size() + outputs_.size());
    for (const Buffers* side : {&inputs_, &outputs_}) {
      for (const ConstBuffer& buffer : *side) {
        if (buffer.count == 0 || (in_place && &buffer == &own(inputs_))) continue;
        const auto start = reinterpret_cast<uintptr_t>(buffer.data);
        extents.push_back({start, start + bytes_of(buffer), side == &outputs_});
      }
    }
    std::ranges::sort(extents, {}, &Extent::start);
    uintptr_t read_until = 0;
    uintptr_t written_until = 0;
    for (const auto& [start, end, written] : extents) {
      if (written && start < written_until) return invalid("two outputs overlap");
      if (start < (written ? read_until : written_until)) return forbidden_overlap();
      uintptr_t& until = written ? written_until : read_until;
      until = std::max(until, end);
    }
    return absl::OkStatus();
  }

  void plan_data(Transfer& transfer) const {
    const auto add = [](Side& side, bool cut, const Buffers& buffers) {
      for (const ConstBuffer& buffer : buffers) {
        View view = View::contiguous(buffer.data, bytes_of(buffer));
        cut ? side.add_listed(std::move(view)) : side.add(std::move(view));
      }
    };
    collective_.begin(transfer, first().dtype);
    transfer.device = first().device;
    transfer.uneven = true;
    add(transfer.input, cuts_input(transfer.pattern), inputs_);
    add(transfer.output, cuts_output(transfer.pattern), outputs_);
    premultiply(call(), transfer);
  }

  Collective collective_;
  absl::Span<const int> world_ranks_;
  int rank_;
  SizeExchange<int64_t> sizes_;
};

// An all-to-all whose pieces follow each other in one input and one output.
class CountedAllToAllOp final : public BufferListOp {
 public:
  CountedAllToAllOp(const Call& call, const ProcessGroup& group, const ConstBuffer& input,
                    const ConstBuffer& output, const BufferAllToAllOptions& options)
      : BufferListOp(call, group, {Pattern::kAllToAll}, {input}, {output}),
        input_(input),
        input_counts_(options.input_counts),
        output_counts_(options.output_counts) {
    verdict_ = check_buffer("input", input);
    verdict_.Update(check_buffer("output", output));
    verdict_.Update(check_alike("input", input, "output", output));
    if (verdict_.ok()) verdict_ = cut("input_counts", input_counts_, inputs_);
    if (verdict_.ok()) verdict_ = cut("output_counts", output_counts_, outputs_);
  }

  absl::Status check() const override { return verdict_.ok() ? BufferListOp::check() : verdict_; }

  void input_meta(TensorMeta& operands) const override {
    operands.set(1, input_.dtype, {input_.count}, bytes_of(input_));
  }

  std::string arguments() const override {
    return text("input buffer ", input_.dtype, "[", input_.count, "]",
                input_.device.is_cpu() ? "" : " on a GPU", ", input_counts ",
                bracketed(input_counts_), ", output_counts ", bracketed(output_counts_));
  }

 private:
  // Replaces the only buffer of `side` with its pieces.
  absl::Status cut(std::string_view name, const std::vector<int64_t>& counts, Buffers& side) const {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t sum, check_lengths(name, counts, size()));
    if (sum != side[0].count) {
      return invalid(name, " add up to ", sum, ", but the buffer has ", side[0].count, " elements");
    }
    side = *split_buffer(side[0], counts);
    return absl::OkStatus();
  }

  ConstBuffer input_;
  std::vector<int64_t> input_counts_;
  std::vector<int64_t> output_counts_;
  absl::Status verdict_;
};

template <class Options>
Work start_list(const ProcessGroup& group, CallName name, const Collective& collective,
                Buffers inputs, Buffers outputs, const Options& options, SourceLocation where) {
  auto op = std::make_unique<BufferListOp>(Call(name, options, where), group, collective,
                                           std::move(inputs), std::move(outputs));
  return holding(options.owner, submit(group, checked(std::move(op))));
}

}  // namespace

Work start_with_counts(const ProcessGroup& group, const Call& call, const ConstBuffer& input,
                       const ConstBuffer& output, const BufferAllToAllOptions& options) {
  return submit(group,
                checked(std::make_unique<CountedAllToAllOp>(call, group, input, output, options)));
}

}  // namespace detail

using detail::CallName;
using detail::Pattern;
using detail::start_list;

absl::StatusOr<std::vector<ConstBuffer>> split_buffer(ConstBuffer buffer,
                                                      absl::Span<const int64_t> counts) {
  FUNCOL_RETURN_IF_ERROR(detail::check_buffer("buffer", buffer));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t sum,
                          detail::check_lengths("counts", counts, static_cast<int>(counts.size())));
  if (sum != buffer.count) {
    return detail::invalid("counts add up to ", sum, ", but the buffer has ", buffer.count,
                           " elements");
  }
  std::vector<ConstBuffer> pieces;
  pieces.reserve(counts.size());
  for (const int64_t count : counts) {
    buffer.count = count;
    pieces.push_back(buffer);
    buffer.data = detail::dense(buffer).data + detail::bytes_of(buffer);
  }
  return pieces;
}

absl::StatusOr<std::vector<Buffer>> split_buffer(Buffer buffer, absl::Span<const int64_t> counts) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<ConstBuffer> pieces,
                          split_buffer(ConstBuffer(buffer), counts));
  std::vector<Buffer> writable;
  writable.reserve(pieces.size());
  for (const ConstBuffer& piece : pieces) {
    writable.push_back({detail::dense(piece).data, piece.count, piece.dtype, piece.device});
  }
  return writable;
}

Work ProcessGroup::reduce_scatter(ConstBufferList inputs, Buffer output, ReduceOp op,
                                  const BufferReduceOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::reduce_scatter");
  return start_list(*this, kName, {Pattern::kReduceScatter, op}, std::move(inputs.buffers_),
                    {output}, options, where);
}

Work ProcessGroup::all_gather(ConstBuffer input, BufferList outputs, const BufferOptions& options,
                              SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_gather");
  return start_list(*this, kName, {Pattern::kAllGather}, {input}, std::move(outputs.buffers_),
                    options, where);
}

Work ProcessGroup::gather(ConstBuffer input, BufferList outputs, int root,
                          const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::gather");
  return start_list(*this, kName, {.pattern = Pattern::kGather, .root = root}, {input},
                    std::move(outputs.buffers_), options, where);
}

Work ProcessGroup::scatter(ConstBufferList inputs, Buffer output, int root,
                           const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::scatter");
  return start_list(*this, kName, {.pattern = Pattern::kScatter, .root = root},
                    std::move(inputs.buffers_), {output}, options, where);
}

Work ProcessGroup::all_to_all(ConstBufferList inputs, BufferList outputs,
                              const BufferOptions& options, SourceLocation where) const {
  constexpr CallName kName("ProcessGroup::all_to_all");
  return start_list(*this, kName, {Pattern::kAllToAll}, std::move(inputs.buffers_),
                    std::move(outputs.buffers_), options, where);
}

}  // namespace funcol
