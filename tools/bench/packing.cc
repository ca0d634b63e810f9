#include "bench/packing.h"

#include "base/status.h"
#include "bench/values.h"
#include "common/gpu.h"

namespace funcol::tools::bench {
namespace {

constexpr int64_t kBlocks = 2;
constexpr int64_t kRowBytes = 1024;

class LocalCopy : public Form {
 public:
  explicit LocalCopy(const Setting& setting)
      : site(setting.site), rows(packed_bytes(setting.trial) / kBlocks / kRowBytes) {}

  absl::Status drain() override { return synchronize(site); }
  absl::StatusOr<Bytes> result() override { return read_bytes(target); }
  bool has_result() const override { return true; }

  int64_t wrong_in(const Bytes& result, int /*round*/) const override {
    if (result.size() != original_.size()) return std::ssize(original_);
    int64_t wrong = 0;
    for (int64_t index = 0; index < std::ssize(result); ++index) {
      const int64_t from = source_row(index / kRowBytes) * kRowBytes + index % kRowBytes;
      wrong += result[index] == original_[from] ? 0 : 1;
    }
    return wrong;
  }

 protected:
  virtual int64_t source_row(int64_t target_row) const = 0;

  absl::StatusOr<Tensor> make_blocks(int round) {
    original_.resize(kBlocks * rows * kRowBytes);
    const Trial move = {.collective = Collective::kBroadcast,
                        .count = std::ssize(original_),
                        .dtype = DType::kUInt8};
    fill_input(move, /*rank=*/0, round, absl::MakeSpan(original_));
    return make_tensor(original_, {kBlocks, rows, kRowBytes}, DType::kUInt8, site);
  }

  const Site site;
  // In each block.
  const int64_t rows;
  Tensor source;
  Tensor target;

 private:
  Bytes original_;
};

class Packing : public LocalCopy {
 public:
  using LocalCopy::LocalCopy;

  absl::Status fill(int round) override {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor blocks, make_blocks(round));
    FUNCOL_ASSIGN_OR_RETURN(source, blocks.transpose(0, 1));
    return absl::OkStatus();
  }

  absl::Status call() override {
    target = {};
    FUNCOL_ASSIGN_OR_RETURN(target, source.contiguous());
    return absl::OkStatus();
  }

 private:
  int64_t source_row(int64_t target_row) const override {
    return target_row % kBlocks * rows + target_row / kBlocks;
  }
};

class DeviceCopy : public LocalCopy {
 public:
  using LocalCopy::LocalCopy;

  absl::Status fill(int round) override {
    FUNCOL_ASSIGN_OR_RETURN(source, make_blocks(round));
    FUNCOL_ASSIGN_OR_RETURN(
        target, Tensor::zeros(source.shape(), DType::kUInt8, {site.device, site.stream}));
    FUNCOL_ASSIGN_OR_RETURN(void* const data, target.mutable_data());
    memory_ = absl::MakeSpan(static_cast<std::byte*>(data), target.nbytes());
    return absl::OkStatus();
  }

  absl::Status call() override { return gpu::copy(site, source.data(), memory_); }

 private:
  int64_t source_row(int64_t target_row) const override { return target_row; }

  absl::Span<std::byte> memory_;
};

}  // namespace

int64_t packed_bytes(const Trial& trial) {
  const int64_t rows = trial.bytes() / kBlocks / kRowBytes;
  return rows < 2 ? 0 : kBlocks * rows * kRowBytes;
}

std::unique_ptr<Form> packing_form(const Setting& setting) {
  return std::make_unique<Packing>(setting);
}

std::unique_ptr<Form> device_copy_form(const Setting& setting) {
  return std::make_unique<DeviceCopy>(setting);
}

}  // namespace funcol::tools::bench
