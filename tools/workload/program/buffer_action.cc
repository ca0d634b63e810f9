#include <algorithm>
#include <utility>

#include "base/status.h"
#include "common/lent_memory.h"
#include "workload/compare.h"
#include "workload/program/action.h"

namespace funcol::tools {
namespace {

// Lies before and after each buffer, to show a write past its ends.
constexpr int64_t kGuardBytes = 64;

// A buffer's place in the action's block of memory. A meta buffer takes no room.
struct Region {
  TensorType type;
  int64_t offset = 0;
};

// Lays all of a call's buffers out in one block, and checks every byte of it afterwards.
class BufferAction : public Action {
 public:
  BufferAction(const Plan& plan, int step, int rank, CallStreams streams)
      : call_(plan.program().steps[step].call),
        part_(plan.program().steps[step].parts[rank]),
        recipes_(plan.role(step, rank).results),
        result_stream_(streams.result.stream),
        arguments_(plan.arguments(step, rank, streams.call)) {
    lay_out(plan.role(step, rank));
  }

  absl::Status prepare(Reference& reference, int step, int rank) {
    scribble(absl::MakeSpan(image_.bytes));
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (inputs_[index].type.meta) continue;
      std::ranges::copy(input_values(part_.inputs[index], Damage::kApplied).bytes,
                        &image_.bytes[inputs_[index].offset]);
    }
    for (int index = 0; index < std::ssize(outputs_); ++index) {
      expected_.push_back(outputs_[index].type.meta ? nullptr
                                                    : &reference.result(step, rank, index));
    }
    using enum LentMemory::Origin;
    const bool borrowed = !part_.inputs.empty() && part_.inputs[0].storage == Storage::kBorrowed;
    FUNCOL_ASSIGN_OR_RETURN(block_, LentMemory::make(image_.bytes, arguments_.device_stream,
                                                     borrowed ? kHeap : kTensor));
    return absl::OkStatus();
  }

  std::optional<Pending> start(const ProcessGroup& group, const Futures& /*earlier*/,
                               SourceLocation where) override {
    arguments_.where = where;
    rewritten_ = block_.rewrite();
    switch (traits_of(call_).arity) {
      case Arity::kNone:
        works_.push_back(group.barrier(options(), arguments_.where));
        break;
      case Arity::kOne:
        works_.push_back(
            start_buffer_call(call_, arguments_, buffer(inputs_[0]), buffer(outputs_[0]), group));
        break;
      default:
        start_transfers(group);
    }
    return std::nullopt;
  }

  std::vector<absl::Status> wait() override {
    std::vector<absl::Status> statuses(works_.size());
    std::ranges::transform(works_, statuses.begin(), [](const Work& work) { return work.wait(); });
    return statuses;
  }

  absl::Span<const std::byte> input_memory() override {
    if (inputs_.empty()) return {};
    return {block_.data() + inputs_[0].offset, static_cast<size_t>(inputs_[0].type.bytes())};
  }

  absl::Status finish() override {
    absl::Status status = rewritten_;
    for (const Work& work : works_) {
      await_readiness(work, part_.waiting);
      status.Update(part_.waiting == Waiting::kWaitOn ? work.wait_on(result_stream_) : work.wait());
    }
    const absl::Status found = status.ok() ? check_and_overwrite() : status;
    // A stream may get the results of a call that then fails, which only a wait shows.
    for (const Work& work : works_) status.Update(work.wait());
    return status.ok() ? found : status;
  }

  absl::Status check_again() override {
    FUNCOL_ASSIGN_OR_RETURN(const Bytes found, block_.read(result_stream_));
    return check_block(found, "the buffers were written");
  }

 private:
  absl::Status check_and_overwrite() {
    FUNCOL_ASSIGN_OR_RETURN(const Bytes found, block_.read(result_stream_));
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const Region& output = outputs_[index];
      if (output.type.meta) continue;
      const auto got = absl::MakeSpan(found).subspan(output.offset, output.type.bytes());
      FUNCOL_RETURN_IF_ERROR(compare_elements(got, *expected_[index], recipes_[index].leniency()));
      std::ranges::copy(got, &image_.bytes[output.offset]);
    }
    FUNCOL_RETURN_IF_ERROR(check_block(found, "the call wrote outside its outputs"));
    // The memory is the caller's again, so no other rank may still depend on it.
    scribble(absl::MakeSpan(image_.bytes));
    return block_.scribble(result_stream_);
  }

  void lay_out(const Role& role) {
    const bool shifted = !part_.inputs.empty() && part_.inputs[0].layout == Layout::kOffset;
    int64_t end = kGuardBytes;
    const auto place = [&](const TensorType& type) {
      Region region = {type, end + (shifted ? element_size(type.dtype) : 0)};
      end = ((region.offset + type.bytes()) / kGuardBytes + 2) * kGuardBytes;
      return region;
    };
    for (const TensorType& type : role.inputs) inputs_.push_back(place(type));
    for (const Recipe& recipe : role.results) outputs_.push_back(place(recipe.type));
    image_ = Array::zeros(DType::kUInt8, {end});
    if (part_.in_place && !inputs_[0].type.meta && !outputs_[0].type.meta) {
      overlap(inputs_[0], outputs_[0], role.place);
      overlap(outputs_[0], inputs_[0], role.place);
    }
  }

  // Moves `inner`, unless it is the larger of the two, to this rank's part of `outer`.
  static void overlap(Region& inner, const Region& outer, int place) {
    if (inner.type.bytes() == outer.type.bytes()) inner.offset = outer.offset;
    if (inner.type.bytes() < outer.type.bytes()) {
      inner.offset = outer.offset + place * inner.type.bytes();
    }
  }

  Buffer buffer(const Region& region) {
    const Device device = arguments_.device_stream.device;
    if (region.type.meta) return {nullptr, 0, region.type.dtype, device};
    return {block_.data() + region.offset, product(region.type.shape), region.type.dtype, device};
  }

  BufferOptions options() const { return arguments_.options<BufferOptions>(); }

  void start_transfers(const ProcessGroup& group) {
    std::vector<BufferSend> sends(inputs_.size());
    std::vector<BufferRecv> recvs(outputs_.size());
    for (size_t index = 0; index < sends.size(); ++index) {
      sends[index] = {buffer(inputs_[index]), arguments_.destinations[index]};
    }
    for (size_t index = 0; index < recvs.size(); ++index) {
      recvs[index] = {buffer(outputs_[index]), arguments_.recvs[index].source};
    }
    if (call_ == Collective::kExchange) {
      works_.push_back(group.exchange(sends, recvs, options(), arguments_.where));
      return;
    }
    in_sender_order(
        group.rank(), recvs,
        [&] {
          for (const BufferSend& one : sends) {
            works_.push_back(group.send(one.input, one.destination, options(), arguments_.where));
          }
        },
        [&](const BufferRecv& one) {
          works_.push_back(group.recv(one.output, one.source, options(), arguments_.where));
        });
  }

  absl::Status check_block(const Bytes& found, const char* meaning) const {
    const absl::Status status = compare_elements(found, image_);
    return status.ok() ? status : detail::with_context(status, meaning);
  }

  Collective call_;
  const Part& part_;
  const std::vector<Recipe>& recipes_;
  Stream result_stream_;
  CallArguments arguments_;
  std::vector<Region> inputs_;
  std::vector<Region> outputs_;
  // Null for an output that is ignored.
  std::vector<const Array*> expected_;
  // What the block should hold.
  Array image_;
  LentMemory block_;
  absl::Status rewritten_;
  std::vector<Work> works_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> make_buffer_action(const Plan& plan, Reference& reference,
                                                           int step, int rank,
                                                           CallStreams streams) {
  auto action = std::make_unique<BufferAction>(plan, step, rank, streams);
  FUNCOL_RETURN_IF_ERROR(action->prepare(reference, step, rank));
  return action;
}

}  // namespace funcol::tools
