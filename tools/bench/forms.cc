#include "bench/forms.h"

#include <utility>

#include "base/status.h"
#include "bench/values.h"
#include "common/lent_memory.h"
#include "workload/call.h"

namespace funcol::tools::bench {
namespace {

class CollectiveForm : public Form {
 public:
  explicit CollectiveForm(const Setting& setting)
      : trial(setting.trial), group(setting.group), site(setting.site) {}

  absl::Status drain() override { return synchronize(site); }
  int64_t wrong_in(const Bytes& result, int round) const override {
    return count_wrong(trial, group.rank(), round, result);
  }
  bool has_result() const override { return trial.has_result_on(group.rank()); }

 protected:
  int64_t bytes_of(int64_t count) const { return count * element_size(trial.dtype); }

  Bytes input_bytes(int round) const {
    Bytes bytes(bytes_of(trial.input_count()));
    fill_input(trial, group.rank(), round, absl::MakeSpan(bytes));
    return bytes;
  }

  Trial trial;
  const ProcessGroup& group;
  const Site site;
};

class OutOfPlace : public CollectiveForm {
 public:
  using CollectiveForm::CollectiveForm;

  absl::Status fill(int round) override {
    last_ = {};
    input_ = {};
    FUNCOL_ASSIGN_OR_RETURN(
        input_, make_tensor(input_bytes(round), {trial.input_count()}, trial.dtype, site));
    return absl::OkStatus();
  }

  absl::Status call() override {
    last_ = {};
    last_ = call_out_of_place(trial, input_, group, site.stream);
    return std::visit([&](const auto& future) { return future.wait_on(site.stream).status(); },
                      last_);
  }

  absl::Status certify() override {
    return std::visit([](const auto& future) { return future.wait().status(); }, last_);
  }

  absl::StatusOr<Bytes> result() override {
    FUNCOL_ASSIGN_OR_RETURN(
        const Tensors results,
        std::visit([](const auto& future) { return as_list(future.wait()); }, last_));
    return read_bytes(results.at(0));
  }

 private:
  Tensor input_;
  ResultFuture last_;
};

class InPlace : public CollectiveForm {
 public:
  using CollectiveForm::CollectiveForm;

  absl::Status fill(int round) override {
    memory_ = {};
    Bytes bytes(trial.bytes(), kScribble);
    const int64_t count = trial.input_count();
    fill_input(trial, group.rank(), round,
               absl::MakeSpan(bytes).subspan(offset_of(count), bytes_of(count)));
    FUNCOL_ASSIGN_OR_RETURN(memory_, LentMemory::make(std::move(bytes), site));
    input_ = part(count);
    output_ = part(trial.output_count());
    return absl::OkStatus();
  }

  absl::Status call() override {
    last_ = {};
    last_ = call_in_place(trial, input_, output_, group, site.stream);
    return last_.wait_on(site.stream);
  }

  absl::Status certify() override { return last_.wait(); }

  absl::StatusOr<Bytes> result() override {
    FUNCOL_ASSIGN_OR_RETURN(const Bytes all, memory_.read(site.stream));
    const auto first = all.begin() + offset_of(output_.count);
    return Bytes(first, first + bytes_of(output_.count));
  }

 private:
  int64_t offset_of(int64_t count) const {
    return bytes_of(count) == trial.bytes() ? 0 : group.rank() * bytes_of(count);
  }

  Buffer part(int64_t count) {
    return {memory_.data() + offset_of(count), count, trial.dtype, site.device};
  }

  LentMemory memory_;
  Buffer input_;
  Buffer output_;
  Work last_;
};

class Direct : public CollectiveForm {
 public:
  Direct(const Setting& setting, DirectNccl& nccl) : CollectiveForm(setting), nccl_(nccl) {
    trial.native = true;
  }

  absl::Status fill(int round) override {
    FUNCOL_ASSIGN_OR_RETURN(input_, LentMemory::make(input_bytes(round), site));
    FUNCOL_ASSIGN_OR_RETURN(
        output_, LentMemory::make(Bytes(bytes_of(trial.output_count()), kScribble), site));
    return absl::OkStatus();
  }

  absl::Status call() override { return nccl_.launch(trial, input_.data(), output_.data()); }

  absl::Status drain() override {
    FUNCOL_RETURN_IF_ERROR(nccl_.drain());
    return synchronize(site);
  }

  absl::StatusOr<Bytes> result() override { return output_.read(site.stream); }

 private:
  DirectNccl& nccl_;
  LentMemory input_;
  LentMemory output_;
};

}  // namespace

std::unique_ptr<Form> out_of_place_form(const Setting& setting) {
  return std::make_unique<OutOfPlace>(setting);
}

std::unique_ptr<Form> in_place_form(const Setting& setting) {
  return std::make_unique<InPlace>(setting);
}

std::unique_ptr<Form> direct_form(const Setting& setting, DirectNccl& nccl) {
  return std::make_unique<Direct>(setting, nccl);
}

}  // namespace funcol::tools::bench
