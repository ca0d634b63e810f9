#include <algorithm>

#include "funcol/process_group/init.h"
#include "speed_bench.h"
#include "worker.h"

namespace funcol::tools::speed {
namespace {

// A call goes through the public API, and so includes the checks and allocating the result.
class FuncolLibrary : public Library {
 public:
  FuncolLibrary(const ProcessGroup& world, bool borrows) : world_(world), borrows_(borrows) {}

  void set_up(Collective collective, int64_t inputs, int64_t /*outputs*/) override {
    timed_ = std::ranges::find(kTimedCollectives, collective, &TimedCollective::collective);
    input_ = {};
    lent_ = lent_memory_.resize(borrows_ ? inputs : 0);
    input_ = require(borrows_ ? Tensor::from_blob(lent_.data(), {inputs}, DType::kFloat32)
                              : Tensor::empty({inputs}, DType::kFloat32));
  }

  void write_input(const std::function<void(std::span<float>)>& write) override {
    if (borrows_) return write(lent_);
    require(input_.write<float>([&](absl::Span<float> own) { write({own.data(), own.size()}); }));
  }

  std::span<const float> call() override {
    result_ = timed_->call(input_, world_).wait().value();
    const absl::Span<const float> values = result_.values<float>().value();
    return {values.data(), values.size()};
  }

  void free_result() override { result_ = {}; }

 private:
  const ProcessGroup& world_;
  const bool borrows_;
  const TimedCollective* timed_ = nullptr;
  AlignedFloats lent_memory_;
  std::span<float> lent_;
  Tensor input_;
  Tensor result_;
};

}  // namespace

void run_funcol_worker(bool borrows, const char* mailbox) {
  const ProcessGroup world = require(init());
  FuncolLibrary library(world, borrows);
  serve(library, world.rank(), world.size(), mailbox);
}

}  // namespace funcol::tools::speed
