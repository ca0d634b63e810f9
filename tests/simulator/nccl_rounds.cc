// Matches the ranks' calls with each other, and runs NCCL's kernels.
#include <cstring>

#include "communicator.h"

namespace funcol::simulator {
namespace {

constexpr Channel kCollectives = {-1, -1};

std::string describe(const Call& call, int rank) {
  return text("rank ", rank, "'s ", call.captured ? "captured " : "", call.name, "(count ",
              call.count, ", dtype ", call.dtype, ", op ", call.op,
              call.is_message() ? ", peer " : ", root ", call.root, ")");
}

bool match(const Call& left, const Call& right) {
  return left.count == right.count && left.dtype == right.dtype &&
         left.captured == right.captured &&
         (left.is_message() ||
          (left.kind == right.kind && left.op == right.op && left.root == right.root));
}

void report_mismatch(const Call& call, const std::string& what) {
  if (machine().modes.hang_like_hardware) return;
  violation(call.is_message() ? Rule::kMessages : Rule::kCollectives, what);
}

std::shared_ptr<Round> new_round(const Call& call, Channel channel, int ranks) {
  using Finish = test::SimulatorModes::Finish;
  auto round = std::make_shared<Round>();
  if (call.is_message()) {
    round->seats = {{channel.first}, {channel.second}};
    return round;
  }
  for (int rank = 0; rank < ranks; ++rank) round->seats.push_back({rank});
  const Finish finish = machine().modes.finish;
  round->waits_for_all = finish == Finish::kEither ? random_below(2) == 0 : finish == Finish::kLate;
  return round;
}

void compare_with_peers(Round& round, const Call& call, int rank, const Clique& clique) {
  for (const Round::Seat& other : round.seats) {
    if (round.broken) return;
    if (other.call && !match(call, *other.call)) {
      round.broken = true;
      report_mismatch(call,
                      text(describe(call, rank), " meets ", describe(*other.call, other.rank)));
    }
    if (!other.call && clique.members[other.rank].finalized && !clique.disrupted) {
      round.broken = true;
      report_mismatch(
          call, text(describe(call, rank), " needs rank ", other.rank, ", which has finalized"));
    }
  }
}

int seat_of(const Call& call, int rank) {
  return !call.is_message() ? rank : call.kind == Kind::kSend ? 0 : 1;
}

std::shared_ptr<Round> join_round(Clique& clique, Channel channel, uint64_t position, int rank,
                                  const Call& call) {
  const std::pair key(channel, position);
  std::shared_ptr<Round>& known = clique.rounds[key];
  if (!known) known = new_round(call, channel, static_cast<int>(clique.members.size()));
  std::shared_ptr<Round> round = known;
  round->position = position;
  compare_with_peers(*round, call, rank, clique);
  round->seats[seat_of(call, rank)].call = call;
  const auto is_taken = [](const Round::Seat& other) { return other.call.has_value(); };
  if (std::ranges::all_of(round->seats, is_taken)) clique.rounds.erase(key);
  return round;
}

// One call of a kernel.
struct Part {
  const Call& call() const { return *round->seats[seat].call; }
  bool arrived() const { return round->seats[seat].arrived; }

  bool needs(const Round::Seat& other) const {
    // A process that finished early could leave before the others had announced their arrival.
    if (round->waits_for_all || remote != nullptr) return true;
    if (call().output.bytes == 0) return false;
    const bool from_root = call().kind == Kind::kBroadcast || call().kind == Kind::kScatter;
    return !from_root || other.rank == call().root;
  }

  bool can_finish() const {
    if (remote != nullptr && !remote->flushed()) return false;
    return !round->broken && std::ranges::all_of(round->seats, [&](const Round::Seat& other) {
      return other.arrived || !needs(other);
    });
  }

  void arrive() const {
    Round::Seat& own = round->seats[seat];
    own.arrived = true;
    if (call().input.bytes > 0) {
      const unsigned char* input = bytes_of(call().input);
      own.input.assign(input, input + call().input.bytes);
    }
    if (remote != nullptr) remote->announce(*round, own);
  }

  const Bytes& reduced() const {
    if (round->reduced.empty()) {
      std::vector<const Bytes*> terms;
      terms.reserve(round->seats.size());
      for (const Round::Seat& other : round->seats) terms.push_back(&other.input);
      // Processes reduce their own copies, and must all get the same bits.
      if (remote == nullptr) shuffle(terms);
      round->reduced = reduce(terms, call().dtype, call().op);
    }
    return round->reduced;
  }

  // Where the output's share number `index` comes from.
  const Bytes& source(size_t index) const {
    if (call().reduces()) return reduced();
    const bool from_root = call().kind == Kind::kBroadcast || call().kind == Kind::kScatter;
    return round->seats[from_root ? call().root : index].input;
  }

  void write_output() const {
    if (call().output.bytes == 0) return;
    const Kind kind = call().kind;
    const size_t share = call().share_bytes;
    const bool divided =
        kind == Kind::kReduceScatter || kind == Kind::kScatter || kind == Kind::kAllToAll;
    unsigned char* output = bytes_of(call().output);
    for (size_t index = 0; index * share < call().output.bytes; ++index) {
      std::memcpy(output + index * share, source(index).data() + (divided ? seat * share : 0),
                  share);
    }
  }

  std::shared_ptr<Round> round;
  int seat;
  RemoteRanks* remote;
};

class Kernel : public Task {
 public:
  Kernel(CommunicatorPtr communicator, const std::vector<Call>& calls, const OpPtr& op)
      : communicator_(std::move(communicator)), device_(device_at(communicator_->device)) {
    for (const Call& call : calls) {
      auto [round, seat] = take_seat(*communicator_, call);
      round->seats[seat].launch = op;
      (call.is_message() ? messages_ : collectives_)
          .push_back({std::move(round), seat, communicator_->remote.get()});
    }
    op->after.push_back(communicator_->last_launch);
    communicator_->last_launch = op;
  }
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() override {
    if (holds_device_) device_.nccl_kernel = nullptr;
    // Peers cannot finish a call in which this kernel was stopped.
    for (const Part& part : collectives_) part.round->seats[part.seat].arrived = false;
    for (const Part& part : messages_) part.round->seats[part.seat].arrived = false;
  }

  Progress advance(const Op& op) override {
    if (!started_) return start(op);
    if (communicator_->aborted) return quit();
    if (device_.silent || communicator_->error != ncclSuccess) return Progress::kStuck;
    const bool moved = advance_parts(collectives_.empty() ? messages_ : collectives_);
    if (collectives_.empty() && messages_.empty()) return Progress::kDone;
    return moved ? Progress::kMoved : Progress::kStuck;
  }

  void list_awaited(Awaited& awaited) const override {
    if (!started_) {
      awaited.streams.push_back(device_.nccl_kernel);
      return;
    }
    awaited.abort = true;
    for (const Part& part : collectives_.empty() ? messages_ : collectives_) {
      if (part.arrived() && !part.round->broken) list_absent_peers(part, awaited);
    }
  }

 private:
  Progress start(const Op& op) {
    if (machine().modes.one_kernel_per_device) {
      if (device_.nccl_kernel != nullptr) return Progress::kStuck;
      device_.nccl_kernel = op.stream;
      holds_device_ = true;
    }
    started_ = true;
    for_each_call([&](const Call& call) {
      if (call.input.bytes > 0) touch(op, call.input, Use::kRead);
      if (call.output.bytes > 0) touch(op, call.output, Use::kWrite);
    });
    return Progress::kMoved;
  }

  Progress quit() const {
    for_each_call([](const Call& call) {
      if (call.output.bytes > 0) std::memset(bytes_of(call.output), kPoison, call.output.bytes);
    });
    return Progress::kDone;
  }

  static bool advance_parts(std::vector<Part>& parts) {
    bool moved = false;
    for (const Part& part : parts) {
      if (part.arrived()) continue;
      part.arrive();
      moved = true;
    }
    const auto finished = std::erase_if(parts, [](const Part& part) {
      if (!part.can_finish()) return false;
      part.write_output();
      return true;
    });
    return moved || finished > 0;
  }

  void list_absent_peers(const Part& part, Awaited& awaited) const {
    for (const Round::Seat& other : part.round->seats) {
      if (other.arrived || !part.needs(other)) continue;
      if (other.call) {
        awaited.add(other.launch.lock());
      } else {
        awaited.hosts.push_back(communicator_->clique->members[other.rank].device);
      }
    }
  }

  template <class Action>
  void for_each_call(const Action& action) const {
    for (const Part& part : collectives_) action(part.call());
    for (const Part& part : messages_) action(part.call());
  }

  CommunicatorPtr communicator_;
  Device& device_;
  // The unfinished calls. As in NCCL, messages wait for the collectives.
  std::vector<Part> collectives_;
  std::vector<Part> messages_;
  bool started_ = false;
  bool holds_device_ = false;
};

// Lives as long as the graph that holds the work.
class GraphHold {
 public:
  explicit GraphHold(CommunicatorPtr communicator) : communicator_(std::move(communicator)) {
    ++communicator_->graphs;
  }
  GraphHold(const GraphHold&) = delete;
  GraphHold& operator=(const GraphHold&) = delete;
  ~GraphHold() {
    --communicator_->graphs;
    note_change();
  }

 private:
  CommunicatorPtr communicator_;
};

}  // namespace

Channel channel_of(const Call& call, int rank) {
  if (call.kind == Kind::kSend) return {rank, call.root};
  if (call.kind == Kind::kRecv) return {call.root, rank};
  return kCollectives;
}

std::pair<std::shared_ptr<Round>, int> take_seat(Communicator& communicator, const Call& call) {
  const Channel channel = channel_of(call, communicator.rank);
  const int seat = seat_of(call, communicator.rank);
  const uint64_t position = communicator.positions[{channel, seat}]++;
  return {join_round(*communicator.clique, channel, position, communicator.rank, call), seat};
}

void arrive_from_remote(Communicator& communicator, int rank, uint64_t position, const Call& call,
                        Bytes input) {
  const std::shared_ptr<Round> round =
      join_round(*communicator.clique, channel_of(call, rank), position, rank, call);
  Round::Seat& seat = round->seats[seat_of(call, rank)];
  seat.input = std::move(input);
  seat.arrived = true;
  note_change();
}

void check_nothing_awaits(const Communicator& communicator) {
  if (communicator.clique->disrupted) return;
  for (const auto& entry : communicator.clique->rounds) {
    const Round& round = *entry.second;
    const auto own = std::ranges::find(round.seats, communicator.rank, &Round::Seat::rank);
    if (round.broken || own == round.seats.end() || own->call) continue;
    const Round::Seat& caller = *std::ranges::find_if(
        round.seats, [](const Round::Seat& other) { return other.call.has_value(); });
    return report_mismatch(*caller.call, text("rank ", communicator.rank, " never matched ",
                                              describe(*caller.call, caller.rank)));
  }
}

Work launch_work(const CommunicatorPtr& communicator, const std::vector<Call>& calls) {
  std::shared_ptr<GraphHold> hold;
  if (calls.front().captured) hold = std::make_shared<GraphHold>(communicator);
  return {calls.front().name, [communicator, calls, hold](const OpPtr& op) {
            return std::make_unique<Kernel>(communicator, calls, op);
          }};
}

}  // namespace funcol::simulator
