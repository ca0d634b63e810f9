// Calls that involve only their peers. They match as process_group/message.h says, apart from the
// group's collectives. A receive that names a shape and dtype must name the sender's. A rank may be
// its own peer. Errors and threads are as in collectives.h.
#pragma once

#include <cstdint>
#include <vector>

#include "funcol/future.h"
#include "funcol/group.h"
#include "funcol/operand.h"
#include "funcol/options.h"
#include "funcol/process_group/source_location.h"
#include "funcol/tensor.h"

namespace funcol {

// Finishes only once the matching recv has been called.
Future<void> send(Operand x, int destination, const Group& group, const SendOptions& options = {},
                  SourceLocation where = SourceLocation::current());

// The tensor that `source` sends, which may be kAnyRank.
Future<Tensor> recv(Dims shape, DType dtype, int source, const Group& group,
                    const RecvOptions& options = {},
                    SourceLocation where = SourceLocation::current());

// The same, with whatever shape and dtype are sent, which the future knows once it has its value.
Future<Tensor> recv(int source, const Group& group, const RecvOptions& options = {},
                    SourceLocation where = SourceLocation::current());

// One message of `exchange`, at either end. The fields are the arguments and options of `send` and
// `recv`.
struct Send {
  Operand tensor;
  int destination = 0;
  int tag = 0;
};

struct Recv {
  std::vector<int64_t> shape = {};
  DType dtype = DType::kFloat32;
  int source = 0;
  Device device = {};
  std::shared_ptr<const Wrapper> wrapper = {};
  int tag = 0;
  std::shared_ptr<Envelope> envelope = {};
  // Takes whatever shape and dtype are sent, and ignores `shape` and `dtype`.
  bool any_shape = false;
};

// Sends and receives that proceed together, so that their order cannot deadlock. Gives one tensor
// for each of `recvs`, once the sends have finished too. If any message is refused, all are.
Future<std::vector<Tensor>> exchange(std::vector<Send> sends, const std::vector<Recv>& recvs,
                                     const Group& group, const ExchangeOptions& options = {},
                                     SourceLocation where = SourceLocation::current());

}  // namespace funcol
