#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <utility>

#include "check.h"

namespace user {
namespace {

class Malloc final : public Allocator {
 public:
  bool serves(Device device) const override { return device.is_cpu(); }
  absl::StatusOr<void*> allocate(int64_t bytes, Device /*device*/, Stream /*stream*/) override {
    return latest = std::malloc(bytes);
  }
  void deallocate(void* data, int64_t /*bytes*/, Device /*device*/, Stream /*stream*/) override {
    std::free(data);
  }

  void* latest = nullptr;
};

class OwnStore final : public Store {
 public:
  absl::Status set(std::string_view key, std::string_view value) override {
    return inner_->set(key, value);
  }
  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    return inner_->get(key, timeout);
  }
  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    return inner_->add(key, amount);
  }
  absl::StatusOr<bool> erase(std::string_view key) override { return inner_->erase(key); }

 private:
  std::shared_ptr<Store> inner_ = make_memory_store();
};

}  // namespace

void use_types() {
  using enum DType;
  int number = 0;
  for (const DType dtype : {kBool, kUInt8, kInt8, kInt32, kInt64, kFloat16, kBFloat16, kFloat32,
                            kFloat64, kFloat8E4M3, kFloat8E5M2}) {
    CHECK(static_cast<int>(dtype) == number++ && parse_dtype(to_string(dtype)).value() == dtype &&
          prints(dtype));
  }
  using enum ReduceOp;
  number = 0;
  for (const ReduceOp op : {kSum, kAvg, kProduct, kMin, kMax, kBitAnd, kBitOr, kBitXor}) {
    CHECK(static_cast<int>(op) == number++ && parse_reduce_op(to_string(op)).value() == op &&
          prints(op));
  }
  CHECK(to_string(kFloat8E4M3) == "float8_e4m3" && to_string(kBitXor) == "bxor");
  CHECK(absl::IsInvalidArgument(check_reduction(kFloat32, kBitOr)));
  static_assert(element_size(kBFloat16) == 2 && is_float8(kFloat8E5M2) &&
                is_floating_point(kFloat16));
  static_assert(Element<Float8E4M3> && kDTypeOf<Float8E5M2> == kFloat8E5M2 &&
                Float8E4M3{.bits = 1}.bits == 1);
  CHECK(Float16::from(1).bits == 0x3c00 && static_cast<float>(Float16{0x4000}) == 2);
  CHECK(BFloat16::from(1).bits == 0x3f80 && static_cast<float>(BFloat16{0x4000}) == 2);

  constexpr Device kGpu = Device::cuda(1);
  static_assert(kGpu.type() == DeviceType::kCuda && kGpu.index() == 1 && kGpu != Device::cpu());
  static_assert(Device().type() == DeviceType::kCpu && Stream().native() == nullptr);
  CHECK(to_string(kGpu) == "cuda:1" && prints(kGpu) && Stream(&number) != Stream());

  set_host_cache_limit(1 << 26);
  const HostMemoryStats stats = host_memory_stats();
  CHECK(stats.cache_limit == 1 << 26 && stats.bytes_cached <= stats.cache_limit &&
        stats.bytes_in_use >= 0);
}

void use_stores() {
  TcpStoreServer server = TcpStoreServer::listen().value();
  server =
      TcpStoreServer::listen({.host = "127.0.0.1", .port = 0, .job = "job", .secret = "secret"})
          .value();
  const std::shared_ptr<Store> store =
      connect_tcp_store("127.0.0.1", server.port(),
                        {.timeout = kMinute, .secret = "secret", .allow_open_server = false})
          .value();
  CHECK(store->set("key", "1").ok() && store->add("key", 2).value() == 3);
  CHECK(store->get("key", kMinute).value() == "3" && store->erase("key").value());

  const auto allocator = std::make_shared<Malloc>();
  const ProcessGroup alone = init({.rank = 0,
                                   .size = 1,
                                   .store = std::make_shared<OwnStore>(),
                                   .device = std::nullopt,
                                   .timeout = kMinute,
                                   .allocator = allocator,
                                   .backend = "shm",
                                   .heartbeat_limit = kMinute})
                                 .value();
  const Tensor result = broadcast(row({1}), 0, alone).wait().value();
  CHECK(result.data() == allocator->latest);

  const auto body = [](const ProcessGroup& threads) {
    return threads.rank() == 1 ? absl::DataLossError("lost") : absl::OkStatus();
  };
  CHECK(absl::IsDataLoss(
      run_ranks_as_threads(2, body, {.timeout = kMinute, .allocator = nullptr, .backend = "shm"})));
  const ProcessGroup many = init_dry_run(5, 4096).value();
  CHECK(all_gather_tensor(Tensor::meta({2}, DType::kInt8), 0, many).wait().value().numel() == 8192);
}

void use_buffers(const ProcessGroup& pair) {
  const int rank = pair.rank();
  using Ints = std::array<int, 2>;
  const Ints in = {rank + 1, 10 * (rank + 1)};
  Ints out{};
  const ConstBuffer one = {.data = in.data(), .count = 1, .dtype = DType::kInt32, .device = {}};
  const Buffer first = {.data = out.data(), .count = 1, .dtype = DType::kInt32, .device = {}};
  const ConstBuffer both = as_buffer(in);
  const Buffer whole = as_buffer(out);
  const BufferOptions options = {.timeout = kMinute, .stream = {}, .check_first = true};
  const BufferReduceOptions folding = {
      .timeout = kMinute, .stream = {}, .check_first = true, .reproducible = true};

  const Work work =
      pair.all_reduce(both, whole, ReduceOp::kSum, folding, SourceLocation::current());
  CHECK(work.wait_for(kMinute).ok() && work.wait_on(Stream()).ok() && work.ready() &&
        out == Ints{3, 30});
  CHECK(pair.all_reduce(whole, whole, ReduceOp::kSum).wait().ok() && out == Ints{6, 60});
  CHECK(pair.reduce(both, whole, ReduceOp::kMax, 0).wait().ok() &&
        (rank == 1 || out == Ints{2, 20}));
  CHECK(pair.reduce_scatter(both, first, ReduceOp::kSum).wait().ok() &&
        out[0] == (rank == 0 ? 3 : 30));
  CHECK(pair.gather(one, whole, 1).wait().ok() && (rank == 0 || out == Ints{1, 2}));
  CHECK(pair.all_gather(one, whole, options).wait().ok() && out == Ints{1, 2});
  CHECK(pair.scatter(both, first, 1).wait().ok() && out[0] == (rank == 0 ? 2 : 20));
  CHECK(pair.broadcast(both, whole, 0).wait().ok() && out == Ints{1, 10});
  const BufferAllToAllOptions counts = {.timeout = kMinute,
                                        .stream = {},
                                        .check_first = false,
                                        .input_counts = {1, 1},
                                        .output_counts = {1, 1}};
  CHECK(pair.all_to_all(both, whole, counts).wait().ok() &&
        out == (rank == 0 ? Ints{1, 2} : Ints{10, 20}));
  CHECK(pair.barrier().wait().ok());
  const Work sent = pair.send(one, 1 - rank);
  CHECK(pair.recv(first, 1 - rank).wait().ok() && sent.wait().ok() && out[0] == 2 - rank);
  CHECK(pair.exchange({BufferSend{.input = both, .destination = 1 - rank}},
                      {BufferRecv{.output = whole, .source = 1 - rank}})
            .wait()
            .ok());
  CHECK(out[1] == 10 * (2 - rank) && absl::IsFailedPrecondition(Work().wait()));
}

void use_groups(const ProcessGroup& world) {
  CHECK(world.name() == "world" && world.backend() == "shm" &&
        world.hosts() == std::vector<int>(4));
  CHECK(world.device() == Device::cpu() && world.timeout() > absl::ZeroDuration() &&
        world.status().ok());
  const std::optional<ProcessGroup> some =
      world.subgroup({3, 1, 0}, {.timeout = kMinute, .name = "some"}).value();
  CHECK(some.has_value() == (world.rank() != 2));
  if (!some) return;
  CHECK(*some != world && some->world_ranks()[some->rank()] == world.rank());
  some->abort("a test");
  CHECK(absl::IsAborted(some->status()));
  const ProcessGroup again = some->shrink({.timeout = kMinute, .exclude = {}}).value();
  CHECK(again.size() == 3 && again.barrier().wait().ok());
  CHECK(std::filesystem::exists(write_flight_record(world, "flight-records").value()));
}

}  // namespace user
