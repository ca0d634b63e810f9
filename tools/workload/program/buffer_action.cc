#include <algorithm>
#include <atomic>
#include <future>
#include <memory>
#include <utility>

#include "base/status.h"
#include "common/lent_memory.h"
#include "workload/compare.h"
#include "workload/program/action.h"
#include "workload/program/arrivals.h"

namespace funcol::tools {
namespace {

// Lies before and after each buffer, to show a write past its ends.
constexpr int64_t kGuardBytes = 64;

// A buffer's place in the action's block of memory. A meta buffer takes no room.
struct Region {
  TensorType type;
  // The length and the place of each piece. Only a list has several.
  std::vector<int64_t> counts;
  std::vector<int64_t> offsets = {};

  int64_t bytes_of(size_t piece) const { return counts[piece] * element_size(type.dtype); }

  // The first `size` bytes of the values.
  Bytes read(const Bytes& block, size_t size) const {
    Bytes values;
    for (size_t piece = 0; piece < counts.size(); ++piece) {
      const auto start = block.begin() + offsets[piece];
      values.insert(values.end(), start, start + bytes_of(piece));
    }
    values.resize(size);
    return values;
  }

  void write(absl::Span<const std::byte> values, Bytes& block) const {
    for (size_t piece = 0; piece < counts.size(); ++piece) {
      const auto part = values.subspan(0, bytes_of(piece));
      std::ranges::copy(part, block.begin() + offsets[piece]);
      values.remove_prefix(part.size());
    }
  }
};

// What the action shares with a call's owner and its continuations, which may outlive it.
struct Loan {
  LentMemory block;
  // On the host, the block as it was when the owner was let go. `returned` orders it.
  absl::StatusOr<Bytes> last_seen;
  std::promise<void> returned;
  // Read after the waits for the continuations, which order it.
  std::atomic<size_t> continuations_run = 0;
};

// On the host it overwrites the block as it goes, so an owner that goes too early spoils a result.
std::shared_ptr<const void> owner_of(const std::shared_ptr<Loan>& loan, Device device) {
  return {loan.get(), [loan, device](const void* /*memory*/) {
            if (device.is_cpu()) {
              loan->last_seen = loan->block.read({});
              loan->block.scribble({}).IgnoreError();
            }
            loan->returned.set_value();
          }};
}

// Lays all of a call's buffers out in one block, and checks every byte of it afterwards.
class BufferAction : public Action {
 public:
  explicit BufferAction(RankCall call) : call_(std::move(call)) { lay_out(); }

  absl::Status prepare() {
    const std::vector<Input>& inputs = call_.part.inputs;
    scribble(absl::MakeSpan(image_.bytes));
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs_[index].type.meta) continue;
      inputs_[index].write(input_values(inputs[index], Damage::kApplied).bytes, image_.bytes);
    }
    using enum LentMemory::Origin;
    const bool borrowed = !inputs.empty() && inputs[0].storage == Storage::kBorrowed;
    FUNCOL_ASSIGN_OR_RETURN(
        loan_->block,
        LentMemory::make(image_.bytes, call_.arguments.device_stream, borrowed ? kHeap : kTensor));
    return absl::OkStatus();
  }

  std::optional<Pending> start(const ProcessGroup& group, const Futures& /*earlier*/,
                               SourceLocation where) override {
    call_.arguments.where = where;
    started_ = loan_->block.rewrite();
    // The bound keeps an infinite timeout from overflowing the standard clock.
    timeout_ = std::min(2 * group.timeout(), absl::Hours(24));
    if (!call_.part.waits()) call_.arguments.owner = owner_of(loan_, device());
    start_calls(group);
    call_.arguments.owner.reset();
    if (!call_.part.waits()) works_ = recvs_ = {};
    if (call_.part.waiting != Waiting::kThen) return std::nullopt;
    for (Work& work : works_) {
      work = work.then([loan = loan_](const absl::Status& outcome) {
        ++loan->continuations_run;
        return outcome;
      });
    }
    return std::nullopt;
  }

  std::vector<absl::Status> wait() override {
    std::vector<absl::Status> statuses(works_.size());
    std::ranges::transform(works_, statuses.begin(), [](const Work& work) { return work.wait(); });
    return statuses;
  }

  absl::Span<const std::byte> input_memory() override {
    if (inputs_.empty() || inputs_[0].type.meta) return {};
    return {loan_->block.data() + inputs_[0].offsets[0],
            static_cast<size_t>(inputs_[0].bytes_of(0))};
  }

  absl::Status finish() override {
    const Waiting waiting = call_.part.waiting;
    if (waiting == Waiting::kNever) return started_;
    absl::Status status = started_;
    for (const Work& work : works_) {
      await_readiness(work, waiting);
      status.Update(waiting == Waiting::kWaitOn ? work.wait_on(call_.result_stream) : work.wait());
    }
    if (waiting == Waiting::kThen && loan_->continuations_run != works_.size()) {
      status.Update(wrong_result(loan_->continuations_run.load(), " of ", works_.size(),
                                 " continuations ran"));
    }
    const absl::Status found = status.ok() ? check_and_overwrite() : status;
    // A stream may get the results of a call that then fails, which only a wait shows.
    for (const Work& work : works_) status.Update(work.wait());
    return status.ok() ? found : status;
  }

  absl::Status check_arrivals() override {
    for (size_t index = 0; index < recvs_.size(); ++index) {
      if (!recvs_[index].wait().ok()) continue;
      FUNCOL_ASSIGN_OR_RETURN(const Bytes found, read_block());
      FUNCOL_RETURN_IF_ERROR(check_output(found, index));
    }
    return absl::OkStatus();
  }

  absl::Status check_again() override {
    if (!call_.part.waits()) return check_returned_loan();
    FUNCOL_ASSIGN_OR_RETURN(const Bytes found, read_block());
    return detail::with_context(compare_elements(found, image_), "the buffers were written");
  }

 private:
  Device device() const { return call_.arguments.device_stream.device; }
  absl::StatusOr<Bytes> read_block() const { return loan_->block.read(call_.result_stream); }

  // `found` is the whole block. The output's bytes become part of what the block should hold.
  absl::Status check_output(const Bytes& found, size_t index) {
    const Region& output = outputs_[index];
    if (output.type.meta) return absl::OkStatus();
    size_t result = index;
    if (!call_.role.arrivals.empty()) {
      FUNCOL_ASSIGN_OR_RETURN(result,
                              arrival_in(call_.arguments.recvs, index, call_.role.arrivals));
    }
    const Array& expected = *call_.expected[result];
    const Bytes got = output.read(found, expected.bytes.size());
    output.write(got, image_.bytes);
    return compare_elements(got, expected, call_.role.results[result].leniency());
  }

  absl::Status check_block(const absl::StatusOr<Bytes>& found) {
    FUNCOL_RETURN_IF_ERROR(found.status());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      FUNCOL_RETURN_IF_ERROR(check_output(*found, index));
    }
    return detail::with_context(compare_elements(*found, image_),
                                "the call wrote outside its outputs");
  }

  absl::Status check_and_overwrite() {
    FUNCOL_RETURN_IF_ERROR(check_block(read_block()));
    // The memory is the caller's again, so no other rank may still depend on it.
    scribble(absl::MakeSpan(image_.bytes));
    return loan_->block.scribble(call_.result_stream);
  }

  absl::Status check_returned_loan() {
    const std::future<void> returned = loan_->returned.get_future();
    if (returned.wait_for(absl::ToChronoMilliseconds(timeout_)) != std::future_status::ready) {
      return absl::DeadlineExceededError(detail::text("the owner was still held after ", timeout_));
    }
    return check_block(device().is_cpu() ? loan_->last_seen : read_block());
  }

  bool lists(CollectiveTraits::Trait side) const {
    return call_.part.list != ListForm::kNone && has(call_.collective, side);
  }

  void cut_into_regions() {
    const Role& role = call_.role;
    const auto whole = [](const TensorType& type) {
      return Region{type, {type.meta ? 0 : product(type.shape)}};
    };
    for (const TensorType& type : role.inputs) inputs_.push_back(whole(type));
    for (size_t index = 0; index < role.results.size(); ++index) {
      outputs_.push_back(
          whole(role.arrivals.empty() ? role.results[index].type : role.arrivals[index].room()));
    }
    if (lists(CollectiveTraits::kSplitsInput) && !inputs_[0].type.meta) {
      const int64_t share = inputs_[0].counts[0] / std::ssize(role.members);
      inputs_[0].counts = call_.part.splits;
      inputs_[0].counts.resize(role.members.size(), share);
    }
    if (lists(CollectiveTraits::kJoinsOutput) && !outputs_[0].type.meta) {
      outputs_[0].counts.clear();
      for (const Piece& piece : role.results[0].pieces) outputs_[0].counts.push_back(piece.length);
    }
  }

  void lay_out() {
    cut_into_regions();
    const Part& part = call_.part;
    const bool shifted = !part.inputs.empty() && part.inputs[0].layout == Layout::kOffset;
    const bool apart = part.list == ListForm::kApart;
    int64_t end = kGuardBytes;
    const auto place = [&](Region& region) {
      const size_t pieces = region.counts.size();
      region.offsets.resize(pieces);
      for (size_t next = 0; next < pieces; ++next) {
        // Pieces that lie apart also lie backwards.
        const size_t piece = apart ? pieces - 1 - next : next;
        if (shifted && (apart || next == 0)) end += element_size(region.type.dtype);
        region.offsets[piece] = end;
        end += region.bytes_of(piece);
        if (apart || next + 1 == pieces) end = (end / kGuardBytes + 2) * kGuardBytes;
      }
    };
    std::ranges::for_each(inputs_, place);
    std::ranges::for_each(outputs_, place);
    image_ = Array::zeros(DType::kUInt8, {end});
    if (!part.in_place || inputs_[0].type.meta || outputs_[0].type.meta) return;
    if (has(call_.collective, CollectiveTraits::kJoinsOutput)) {
      overlap(inputs_[0], outputs_[0]);
    } else {
      overlap(outputs_[0], inputs_[0]);
    }
  }

  // Moves `inner` to this rank's part of `outer`, which may be all of it.
  void overlap(Region& inner, const Region& outer) const {
    const int place = call_.role.place;
    if (outer.offsets.size() > 1) {
      inner.offsets[0] = outer.offsets[place];
    } else {
      const bool smaller = inner.type.bytes() < outer.type.bytes();
      inner.offsets[0] = outer.offsets[0] + (smaller ? place * inner.type.bytes() : 0);
    }
  }

  // For a region whose pieces do not lie apart.
  Buffer buffer(const Region& region) {
    if (region.type.meta) return {nullptr, 0, region.type.dtype, device()};
    return {loan_->block.data() + region.offsets[0], product(region.type.shape), region.type.dtype,
            device()};
  }

  std::vector<Buffer> pieces_of(const Region& region) {
    if (region.type.meta) return {};
    if (call_.part.list == ListForm::kSplit) {
      absl::StatusOr<std::vector<Buffer>> cut = split_buffer(buffer(region), region.counts);
      started_.Update(cut.status());
      if (cut.ok()) return *std::move(cut);
    }
    std::vector<Buffer> pieces(region.counts.size());
    for (size_t piece = 0; piece < pieces.size(); ++piece) {
      pieces[piece] = {loan_->block.data() + region.offsets[piece], region.counts[piece],
                       region.type.dtype, device()};
    }
    return pieces;
  }

  void start_calls(const ProcessGroup& group) {
    const CallArguments& arguments = call_.arguments;
    const auto options = arguments.options<BufferOptions>();
    if (call_.collective == Collective::kBarrier) {
      works_.push_back(group.barrier(options, arguments.where));
    } else if (call_.part.list != ListForm::kNone) {
      works_.push_back(start_buffer_list_call(call_.collective, arguments, pieces_of(inputs_[0]),
                                              pieces_of(outputs_[0]), group));
    } else if (traits_of(call_.collective).arity == Arity::kOne) {
      works_.push_back(start_buffer_call(call_.collective, arguments, buffer(inputs_[0]),
                                         buffer(outputs_[0]), group));
    } else {
      start_transfers(group, options, arguments.where);
    }
  }

  void start_transfers(const ProcessGroup& group, const BufferOptions& options,
                       SourceLocation where) {
    const CallArguments& arguments = call_.arguments;
    std::vector<BufferSend> sends(inputs_.size());
    std::vector<BufferRecv> recvs(outputs_.size());
    for (size_t index = 0; index < sends.size(); ++index) {
      sends[index] = {buffer(inputs_[index]), arguments.destinations[index],
                      arguments.tag_of(index)};
    }
    for (size_t index = 0; index < recvs.size(); ++index) {
      const Recv& planned = arguments.recvs[index];
      recvs[index] = {buffer(outputs_[index]), planned.source, planned.tag,
                      call_.role.arrivals[index].delivery.room.has_value(), planned.envelope};
    }
    if (call_.collective == Collective::kExchange) {
      works_.push_back(group.exchange(sends, recvs, options, where));
      return;
    }
    in_sender_order(
        group.rank(), arguments,
        [&] {
          for (const BufferSend& one : sends) {
            works_.push_back(arguments.tags.empty()
                                 ? group.send(one.input, one.destination, options, where)
                                 : group.send(one, options, where));
          }
        },
        [&](size_t index) {
          const BufferRecv& one = recvs[index];
          works_.push_back(one.envelope == nullptr
                               ? group.recv(one.output, one.source, options, where)
                               : group.recv(one, options, where));
          return recvs_.emplace_back(works_.back());
        });
  }

  RankCall call_;
  std::vector<Region> inputs_;
  std::vector<Region> outputs_;
  // What the block should hold.
  Array image_;
  std::shared_ptr<Loan> loan_ = std::make_shared<Loan>();
  absl::Status started_;
  absl::Duration timeout_;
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
