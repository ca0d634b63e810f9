// Simulated ranks for the simulator's own tests. Once they are connected, one thread can make all
// of their calls, since launches do not block.
#pragma once

#include "rig.h"

namespace funcol::test {

struct Rank {
  ncclResult_t all_reduce(size_t count = 1, ncclComm_t other = nullptr) const {
    return nccl().ncclAllReduce(at(0), at(128), count, ncclInt32, ncclSum, other ? other : comm,
                                stream);
  }
  ncclResult_t send(int peer, size_t count = 1) const {
    return nccl().ncclSend(at(0), count, ncclInt32, peer, comm, stream);
  }
  ncclResult_t recv(int peer, size_t count = 1) const {
    return nccl().ncclRecv(at(128), count, ncclInt32, peer, comm, stream);
  }
  void* at(size_t offset) const { return pointer(memory + offset); }

  std::vector<int32_t> output(size_t count = 1) const {
    use_device(rank);
    return download<int32_t>(memory + 128, count, stream);
  }
  bool is_stuck() const {
    use_device(rank);
    CUevent event = record(stream);
    let_work_run();
    return cuda().cuEventQuery(event) == CUDA_ERROR_NOT_READY;
  }

  int rank = 0;
  ncclComm_t comm = nullptr;
  CUstream stream = nullptr;
  // 256 bytes. Rank r's input is the int32s 10r + 1, 10r + 2 and 10r + 3, at offset 0. Its output
  // is at offset 128.
  CUdeviceptr memory = 0;
};

inline ncclResult_t settled(ncclComm_t comm, ncclResult_t state) {
  eventually([&] {
    if (state == ncclInProgress) must(nccl().ncclCommGetAsyncError(comm, &state));
    return state != ncclInProgress;
  });
  return state;
}

class World : public Rig {
 public:
  explicit World(int size = 2, const SimulatorModes& modes = {}) : ranks(size) {
    set_modes(modes);
    for (int index = 0; index < size; ++index) ranks[index].rank = index;
    must(nccl().ncclGetUniqueId(&id));
    on_each([&](Rank& self) {
      const ncclResult_t state =
          nccl().ncclCommInitRankConfig(&self.comm, size, id, self.rank, nullptr);
      must(settled(self.comm, state));
      self.stream = new_stream();
      std::vector<int32_t> values(64);
      for (int index = 0; index < 3; ++index) values[index] = 10 * self.rank + index + 1;
      self.memory = upload(values, self.stream);
    });
  }

  ~World() {
    nccl().ncclGroupStart();
    for (const Rank& self : ranks) nccl().ncclCommAbort(self.comm);
    for (ncclComm_t child : children) nccl().ncclCommAbort(child);
    nccl().ncclGroupEnd();
  }

  template <class Body>
  void on_each(const Body& body) {
    std::vector<std::future<void>> threads;
    threads.reserve(ranks.size());
    for (Rank& self : ranks) {
      threads.push_back(std::async(std::launch::async, [&] {
        use_device(self.rank);
        body(self);
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
  }

  // Connects the ranks for all-reduce, and for messages between two ranks.
  void connect() {
    on_each([&](const Rank& self) {
      must(settled(self.comm, self.all_reduce()));
      must(nccl().ncclGroupStart());
      must(self.send(1 - self.rank));
      must(self.recv(1 - self.rank));
      must(settled(self.comm, nccl().ncclGroupEnd()));
      must(cuda().cuStreamSynchronize(self.stream));
    });
  }

  // Gives each rank a second communicator of all ranks, connected for all-reduce.
  void duplicate() {
    children.resize(ranks.size());
    on_each([&](const Rank& self) {
      must(nccl().ncclCommSplit(self.comm, 0, 0, &children[self.rank], nullptr));
      must(self.all_reduce(1, children[self.rank]));
      must(cuda().cuStreamSynchronize(self.stream));
    });
  }

  ncclUniqueId id{};
  // Communicators that are still non-null are aborted by the destructor.
  std::vector<Rank> ranks;
  std::vector<ncclComm_t> children;
};

struct Pair : World {
  explicit Pair(const SimulatorModes& modes = {}) : World(2, modes) { connect(); }

  Rank& zero = ranks[0];
  Rank& one = ranks[1];
};

}  // namespace funcol::test
