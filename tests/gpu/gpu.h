// The CUDA calls that a test makes itself, as a framework would. A failed one throws.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>

#include "funcol/funcol.h"
#include "nccl/cuda_api.h"
#include "support/array.h"

namespace funcol::test {

const detail::nccl::CudaApi& cuda();

// Its context is current only during each call, so that funcol cannot lean on it.
class Gpu {
 public:
  // One for each device until exit, since streams must outlive the tensors that were given them.
  static const Gpu& of(Device device);

  // Runs `call` in this GPU's context, and requires success.
  void run(absl::FunctionRef<CUresult()> call,
           SourceLocation where = SourceLocation::current()) const;

  Tensor upload(const Array& array, Stream stream) const;
  Tensor zeros(Dims shape, Stream stream) const;
  // Memory that funcol knows nothing of.
  void* allocate(int64_t bytes) const;
  void free(void* data) const;

  // These stand for the framework's kernels: they are only queued, and tell funcol nothing.
  void copy(const Tensor& from, const Tensor& to, Stream stream) const;
  void spoil(const void* data, int64_t bytes, Stream stream) const;

  void synchronize(Stream stream) const;
  // Reads a contiguous tensor after the work on `stream`, and after no other.
  void expect_values(const Tensor& tensor, const Array& expected, Stream stream,
                     SourceLocation where = SourceLocation::current()) const;

  Device device;
  // None of them waits for another, or for the default stream.
  Stream producer;
  Stream consumer;
  Stream bystander;

 private:
  explicit Gpu(Device which);

  CUcontext context_ = nullptr;
};

// Holds up a stream's later work until it is opened or destroyed.
class Gate {
 public:
  Gate(const Gpu& gpu, Stream stream);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  // Fails if the gate had to give way first, which means that the host waited for the stream.
  void open(SourceLocation where = SourceLocation::current());

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Graph {
 public:
  // Captures what `body` puts on `stream`, in global mode.
  Graph(const Gpu& gpu, Stream stream, absl::FunctionRef<void()> body);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void launch(Stream stream);

 private:
  const Gpu& gpu_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace funcol::test
