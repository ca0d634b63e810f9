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
  explicit BufferAction(RankCall call) : call_(std::move(call)) { lay_out(); }

  absl::Status prepare() {
    const std::vector<Input>& inputs = call_.part.inputs;
    scribble(absl::MakeSpan(image_.bytes));
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs_[index].type.meta) continue;
      std::ranges::copy(input_values(inputs[index], Damage::kApplied).bytes,
                        &image_.bytes[inputs_[index].offset]);
    }
    using enum LentMemory::Origin;
    const bool borrowed = !inputs.empty() && inputs[0].storage == Storage::kBorrowed;
    FUNCOL_ASSIGN_OR_RETURN(block_, LentMemory::make(image_.bytes, call_.arguments.device_stream,
                                                     borrowed ? kHeap : kTensor));
    return absl::OkStatus();
  }

  std::optional<Pending> start(const ProcessGroup& group, const Futures& /*earlier*/,
                               SourceLocation where) override {
    call_.arguments.where = where;
    rewritten_ = block_.rewrite();
    const auto options = call_.arguments.options<BufferOptions>();
    if (call_.collective == Collective::kBarrier) {
      works_.push_back(group.barrier(options, where));
    } else if (traits_of(call_.collective).arity == Arity::kOne) {
      works_.push_back(start_buffer_call(call_.collective, call_.arguments, buffer(inputs_[0]),
                                         buffer(outputs_[0]), group));
    } else {
      start_transfers(group, options, where);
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
    const Waiting waiting = call_.part.waiting;
    absl::Status status = rewritten_;
    for (const Work& work : works_) {
      await_readiness(work, waiting);
      status.Update(waiting == Waiting::kWaitOn ? work.wait_on(call_.result_stream) : work.wait());
    }
    const absl::Status found = status.ok() ? check_and_overwrite() : status;
    // A stream may get the results of a call that then fails, which only a wait shows.
    for (const Work& work : works_) status.Update(work.wait());
    return status.ok() ? found : status;
  }

  absl::Status check_arrivals() override {
    for (size_t index = 0; index < recvs_.size(); ++index) {
      if (!recvs_[index].wait().ok()) continue;
      FUNCOL_ASSIGN_OR_RETURN(const Bytes found, block_.read(call_.result_stream));
      FUNCOL_RETURN_IF_ERROR(check_output(found, index));
    }
    return absl::OkStatus();
  }

  absl::Status check_again() override {
    FUNCOL_ASSIGN_OR_RETURN(const Bytes found, block_.read(call_.result_stream));
    return detail::with_context(compare_elements(found, image_), "the buffers were written");
  }

 private:
  // `found` is the whole block. The output's bytes become part of what the block should hold.
  absl::Status check_output(const Bytes& found, size_t index) {
    const Region& output = outputs_[index];
    if (output.type.meta) return absl::OkStatus();
    const auto got = absl::MakeSpan(found).subspan(output.offset, output.type.bytes());
    std::ranges::copy(got, &image_.bytes[output.offset]);
    return compare_elements(got, *call_.expected[index], call_.role.results[index].leniency());
  }

  absl::Status check_and_overwrite() {
    FUNCOL_ASSIGN_OR_RETURN(const Bytes found, block_.read(call_.result_stream));
    for (size_t index = 0; index < outputs_.size(); ++index) {
      FUNCOL_RETURN_IF_ERROR(check_output(found, index));
    }
    FUNCOL_RETURN_IF_ERROR(detail::with_context(compare_elements(found, image_),
                                                "the call wrote outside its outputs"));
    // The memory is the caller's again, so no other rank may still depend on it.
    scribble(absl::MakeSpan(image_.bytes));
    return block_.scribble(call_.result_stream);
  }

  void lay_out() {
    const Part& part = call_.part;
    const bool shifted = !part.inputs.empty() && part.inputs[0].layout == Layout::kOffset;
    int64_t end = kGuardBytes;
    const auto place = [&](const TensorType& type) {
      Region region = {type, end + (shifted ? element_size(type.dtype) : 0)};
      end = ((region.offset + type.bytes()) / kGuardBytes + 2) * kGuardBytes;
      return region;
    };
    for (const TensorType& type : call_.role.inputs) inputs_.push_back(place(type));
    for (const Recipe& recipe : call_.role.results) outputs_.push_back(place(recipe.type));
    image_ = Array::zeros(DType::kUInt8, {end});
    if (part.in_place && !inputs_[0].type.meta && !outputs_[0].type.meta) {
      overlap(inputs_[0], outputs_[0], call_.role.place);
      overlap(outputs_[0], inputs_[0], call_.role.place);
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
    const Device device = call_.arguments.device_stream.device;
    if (region.type.meta) return {nullptr, 0, region.type.dtype, device};
    return {block_.data() + region.offset, product(region.type.shape), region.type.dtype, device};
  }

  void start_transfers(const ProcessGroup& group, const BufferOptions& options,
                       SourceLocation where) {
    std::vector<BufferSend> sends(inputs_.size());
    std::vector<BufferRecv> recvs(outputs_.size());
    for (size_t index = 0; index < sends.size(); ++index) {
      sends[index] = {buffer(inputs_[index]), call_.arguments.destinations[index]};
    }
    for (size_t index = 0; index < recvs.size(); ++index) {
      recvs[index] = {buffer(outputs_[index]), call_.arguments.recvs[index].source};
    }
    if (call_.collective == Collective::kExchange) {
      works_.push_back(group.exchange(sends, recvs, options, where));
      return;
    }
    in_sender_order(
        group.rank(), recvs,
        [&] {
          for (const BufferSend& one : sends) {
            works_.push_back(group.send(one.input, one.destination, options, where));
          }
        },
        [&](const BufferRecv& one) {
          works_.push_back(group.recv(one.output, one.source, options, where));
          recvs_.push_back(works_.back());
        });
  }

  RankCall call_;
  std::vector<Region> inputs_;
  std::vector<Region> outputs_;
  // What the block should hold.
  Array image_;
  LentMemory block_;
  absl::Status rewritten_;
  std::vector<Work> works_;
  // For a send_recv, the Work of each output.
  std::vector<Work> recvs_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Action>> make_buffer_action(RankCall call) {
  auto action = std::make_unique<BufferAction>(std::move(call));
  FUNCOL_RETURN_IF_ERROR(action->prepare());
  return action;
}

}  // namespace funcol::tools
