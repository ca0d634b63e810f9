// A save's order, its refusals and failures, and what it leaves in the folder.
#include <absl/time/clock.h>
#include <fcntl.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <thread>

#include "base/file_descriptor.h"
#include "file_calls.h"
#include "states.h"

namespace funcol::test {

TEST_CASE("a save holds up neither writes to its tensors nor collectives", "[ranks2]") {
  const TemporaryDirectory folder;
  std::atomic<int> moved_on = 0;
  const WatchFileCalls watch([&](const std::string&, const std::string&) {
    wait_until([&] { return moved_on == 2; });
    return 0;
  });
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const Array whole = pattern({64, 64}, 1);
    Tensor local = owned(piece_of(whole, mesh, {Shard(0)}));
    const Future<void> saved = save_checkpoint(
        folder.path(), {{"w", ok(DTensor::from_local(local, mesh, {Shard(0)}))}}, world);
    ok(local.copy_from(owned(pattern({32, 64}, 9))));
    expect_usable(world);
    EXPECT(!saved.ready());
    ++moved_on;
    for (int round = 0; round < 50; ++round) expect_usable(world);
    ok(saved);
    expect_loads(ok(Checkpoint::open(folder.path(), world)), "w", whole, mesh, {Shard(1)});
  });
}

TEST_CASE("saves to one folder commit in call order, and open follows them", "[ranks2]") {
  const TemporaryDirectory folder;
  std::atomic<bool> first = true;
  const WatchFileCalls watch([&](const std::string&, const std::string&) {
    if (first.exchange(false)) absl::SleepFor(absl::Milliseconds(300));
    return 0;
  });
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const Future<void> slow = save_step(folder.file("run"), mesh, world, 0);
    for (int step = 1; step <= 4; ++step) {
      static_cast<void>(save_step(folder.file("./run/"), mesh, world, step));
    }
    EXPECT(verified_step(folder.file("run"), world) == 4);
    ok(slow);
    EXPECT(verified_step(folder.file("run"), world) == 4);
  });
  CHECK(generations_in(folder.path()) == 1);
}

TEST_CASE("an open checkpoint outlasts saves over it", "[host]") {
  const TemporaryDirectory folder;
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    ok(save_step(folder.path(), mesh, world, 1));
    std::optional<Checkpoint> old = ok(Checkpoint::open(folder.path(), world));
    if (world.rank() == 0) old.reset();
    ok(save_step(folder.path(), mesh, world, 2));
    const DeviceMesh alone = ok(DeviceMesh::create(world, {{"x", 1}}, {.ranks = {1}}));
    if (old) EXPECT(verified_step(*old, alone) == 1);
    old.reset();
    ok(save_step(folder.path(), mesh, world, 3));
    EXPECT(verified_step(folder.path(), world) == 3);
  });
  CHECK(generations_in(folder.path()) == 1);
}

TEST_CASE("a checkpoint that is opened during a sweep still outlasts saves over it", "[host]") {
  const TemporaryDirectory folder;
  on_ranks(1, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    ok(save_step(folder.path(), mesh, world, 1));
    detail::FileDescriptor lock(open(files_in(folder.path(), "/lock").begin()->c_str(), O_RDWR));
    struct flock whole = {};
    whole.l_type = F_WRLCK;
    EXPECT(fcntl(lock.get(), F_OFD_SETLK, &whole) == 0);
    std::jthread sweep([&] {
      absl::SleepFor(absl::Milliseconds(100));
      lock = {};
    });
    const Checkpoint old = ok(Checkpoint::open(folder.path(), world));
    sweep.join();
    ok(save_step(folder.path(), mesh, world, 2));
    EXPECT(verified_step(old, mesh) == 1);
  });
}

TEST_CASE("what a killed save left is removed before the next one needs the room", "[host]") {
  const TemporaryDirectory folder;
  fs::create_directory(folder.file("funcol-0123456789abcdef"));
  folder.write("funcol-0123456789abcdef/index.pending", "");
  const std::string left = folder.write("funcol-0123456789abcdef/rank-00000.safetensors", "data");
  const WatchFileCalls watch([&](const std::string& call, const std::string& /*path*/) {
    return call == "write" && fs::exists(left) ? ENOSPC : 0;
  });
  on_ranks(1, [&](const ProcessGroup& world) {
    ok(save_step(folder.path(), line_of(world), world, 1));
  });
  CHECK(generations_in(folder.path()) == 1);
}

TEST_CASE("two jobs that save to one folder, and read it, see only whole checkpoints", "[host]") {
  const TemporaryDirectory folder;
  on_ranks(4, [&](const ProcessGroup& world) {
    const int job = world.rank() / 2;
    const ProcessGroup group = *ok(world.subgroup({2 * job, 2 * job + 1}));
    const DeviceMesh mesh = line_of(group);
    for (int round = 0; round < 25; ++round) {
      ok(save_step(folder.path(), mesh, group, 100 * job + round));
      const int step = verified_step(ok(Checkpoint::open(folder.path(), group)), mesh);
      EXPECT(step / 100 != job || step % 100 == round);
    }
  });
}

TEST_CASE("everything is synced before the index is replaced, and removed only after", "[host]") {
  const TemporaryDirectory folder;
  const std::string root = fs::canonical(folder.path());
  std::mutex mutex;
  std::set<std::string> unsynced;
  std::vector<std::string> faults;
  int commits = 0;
  const WatchFileCalls watch([&](const std::string& call, const std::string& path) {
    const std::lock_guard lock(mutex);
    if ((call == "rename" || call == "unlink") && !unsynced.empty()) {
      faults.push_back(text(call, " before a sync of ", *unsynced.begin()));
    }
    if (call == "unlink" && commits < 2) faults.push_back(text("an early unlink of ", path));
    commits += call == "rename" ? 1 : 0;
    if (call == "fsync") unsynced.erase(path);
    if (call == "write") unsynced.insert(path);
    if (call == "write" || call == "mkdir" || call == "rename") {
      unsynced.insert(fs::path(path).parent_path());
    }
    return 0;
  });
  on_ranks(3, [&](const ProcessGroup& world) {
    for (const int step : {1, 2}) ok(save_step(root + "/a/b", line_of(world), world, step));
  });
  CHECK(commits == 2);
  CAPTURE(faults);
  CHECK(faults.empty());
  CHECK(unsynced.empty());
}

TEST_CASE("a full disk fails every rank's future, and keeps the last checkpoint", "[ranks2]") {
  const TemporaryDirectory folder;
  using Fault = std::pair<std::string, std::string>;
  const Fault fault = GENERATE(
      Fault("write", "rank-00001.safetensors"), Fault("fsync", "rank-00001.safetensors.checksums"),
      Fault("write", "index.pending"), Fault("rename", "funcol.index.json"));
  on_ranks(2, [&](const ProcessGroup& world) {
    ok(save_step(folder.path(), line_of(world), world, 1));
  });
  const std::set<std::string> before = files_in(folder.path());
  const WatchFileCalls watch([&](const std::string& call, const std::string& path) {
    return call == fault.first && path.ends_with(fault.second) ? ENOSPC : 0;
  });
  on_ranks(2, [&](const ProcessGroup& world) {
    expect_error(save_step(folder.path(), line_of(world), world, 2),
                 absl::StatusCode::kResourceExhausted, {fault.second, "No space left"});
    EXPECT(verified_step(folder.path(), world) == 1);
  });
  CHECK(files_in(folder.path()) == before);
}

TEST_CASE("a read-only folder is not taken for a lost rank", "[host]") {
  const TemporaryDirectory folder;
  const WatchFileCalls watch([](const std::string&, const std::string&) { return EROFS; });
  on_ranks(2, [&](const ProcessGroup& world) {
    expect_error(save_step(folder.path(), line_of(world), world, 1),
                 absl::StatusCode::kPermissionDenied, {"Read-only"});
  });
}

TEST_CASE("what one rank gets wrong fails the save on all, and harms nothing", "[ranks2]") {
  struct Plain final : Wrapper {
    std::string describe() const override { return "plain"; }
    absl::StatusOr<Tensor> multiply(const Product&) const override { return Tensor(); }
  };
  const TemporaryDirectory folder;
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const DeviceMesh alone = line_of(*ok(world.subgroup({world.rank()})));
    const bool odd = world.rank() == 1;
    ok(save_step(folder.path(), mesh, world, 1));
    const auto on_alone = [&](const Tensor& tensor) {
      return ok(DTensor::from_local(tensor, alone, {Replicate()}));
    };
    const auto save_odd = [&](const std::string& name, const DTensor& tensor) {
      return save_checkpoint(folder.path(), odd ? StateDict{{name, tensor}} : StateDict{}, world);
    };
    const DTensor good = on_alone(owned(pattern({4}, 1)));
    expect_error(save_odd("\xff", good), kRefused, {"rank 1", "UTF-8"});
    expect_error(save_odd("__metadata__", good), kRefused, {"reserves"});
    expect_error(save_odd("w", good.wrapped(std::make_shared<Plain>())), kRefused, {"unwrapped"});
    expect_error(save_odd("w", on_alone(meta({4}))), kRefused, {"\"w\"", "meta"});
    expect_error(save_odd("w", on_alone(meta({4}, DType::kComplex128))), kRefused, {"complex128"});
    expect_error(save_odd("w", sharded(pattern({4, 3}, 1), mesh, {Shard(0)})), kRefused,
                 {"\"w\"", "[0:2, 0:3]"});

    Array copy = pattern({300}, 1);
    copy.values.back() += static_cast<float>(world.rank());
    expect_error(save_checkpoint(folder.path(), {{"w", on_alone(owned(copy))}}, world), kDisagreed,
                 {"ranks 0 and 1", "\"w\""});
    expect_error(save_checkpoint(folder.path(),
                                 {{"w", on_alone(owned(pattern({1 + world.rank()}, 1)))}}, world),
                 kDisagreed, {"float32[1]", "float32[2]"});
    expect_error(save_checkpoint(folder.path(), {}, world, {.metadata = {{"step", text(odd)}}}),
                 kDisagreed, {"\"step\""});
    expect_error(save_step(odd ? folder.file("local") : folder.path(), mesh, world, 2), kDisagreed,
                 {"rank 1", "share"});
    expect_error(save_step(odd ? "" : folder.path(), mesh, world, 2), kRefused, {"not a path"});
    expect_error(
        save_checkpoint(folder.path(), {}, world, {.timeout = absl::Seconds(odd ? 0 : 60)}),
        kRefused, {"rank 1", "timeout"});
    expect_usable(world);
    EXPECT(verified_step(folder.path(), world) == 1);
    ok(save_step(folder.path(), mesh, world, 3));
  });
  CHECK(generations_in(folder.path()) == 1);
}

TEST_CASE("ranks that save different steps commit nothing", "[ranks2]") {
  const TemporaryDirectory folder;
  const bool steps_on_mesh = GENERATE(false, true);
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const DTensor weight = sharded(pattern({4, 3}, 1), mesh, {Shard(0)});
    std::optional<Future<void>> saved;
    for (int step = 0; step < 2; ++step) {
      if (step == world.rank()) saved = save_checkpoint(folder.path(), {{"w", weight}}, world);
      expect_usable(steps_on_mesh ? ok(mesh.group("x")) : world);
    }
    expect_error(*saved, kDisagreed, {"different moments", steps_on_mesh ? "x" : "world"});
    expect_error(Checkpoint::open(folder.path(), world), absl::StatusCode::kNotFound);
  });
}

TEST_CASE("the reduction of a Partial that one rank saves is not taken for the user's", "[host]") {
  const TemporaryDirectory folder;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DTensor terms =
        ok(DTensor::from_local(owned(pattern({4}, 1)), line_of(world), {Partial()}));
    const Future<void> saved = save_checkpoint(
        folder.path(), world.rank() == 0 ? StateDict{{"terms", terms}} : StateDict{}, world);
    expect_error(redistribute(terms, {Replicate()}), kDisagreed);
    expect_error(saved, kDisagreed);
  });
}

TEST_CASE("a generation is not swept while any rank writes it", "[host]") {
  const TemporaryDirectory folder;
  std::atomic<bool> first_rank_done = false;
  const WatchFileCalls watch([&](const std::string& call, const std::string& path) {
    if (call == "fsync" && path.ends_with("rank-00001.safetensors")) {
      wait_until([&] { return first_rank_done.load(); });
    }
    return 0;
  });
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DTensor weight = sharded(pattern({8}, 1), line_of(world), {Shard(0)});
    ok(world.barrier());
    expect_error(
        save_checkpoint(folder.path(), {{"w", weight}}, world, {.timeout = absl::Seconds(2)}),
        absl::StatusCode::kDeadlineExceeded);
    first_rank_done = true;
  });
  // It marks the generation as uncommitted, whatever files a late rank adds.
  CHECK(files_in(folder.path(), "index.pending").size() == 1);
}

TEST_CASE("a new world follows the save that an aborted one was committing", "[host]") {
  const TemporaryDirectory folder;
  std::atomic<bool> committing = false;
  const WatchFileCalls watch([&](const std::string& call, const std::string& /*path*/) {
    if (call == "rename" && !committing.exchange(true)) absl::SleepFor(absl::Milliseconds(500));
    return 0;
  });
  const ProcessGroup old = ok(rejoin({.size = 1}));
  const Future<void> slow = save_step(folder.path(), line_of(old), old, 1);
  wait_until([&] { return committing.load(); });
  const ProcessGroup world = ok(rejoin({.size = 1}));
  ok(save_step(folder.path(), line_of(world), world, 2));
  slow.wait().IgnoreError();
  CHECK(verified_step(folder.path(), world) == 2);
}

TEST_CASE("ranks that open different paths are told so", "[host]") {
  const TemporaryDirectory folder;
  on_ranks(2, [&](const ProcessGroup& world) {
    for (const char* name : {"a", "b"}) ok(save_step(folder.file(name), line_of(world), world, 1));
    const auto open = [&](const std::string& first, const std::string& second) {
      return Checkpoint::open(world.rank() == 0 ? first : second, world);
    };
    expect_error(open(folder.file("a"), folder.file("b")), kDisagreed, {"rank 1", "share"});
    expect_error(open(folder.file("none"), folder.file("b")), kDisagreed, {"does not see"});
    const std::set<std::string> files = files_in(folder.file("a"), ".safetensors");
    expect_error(open(*files.begin(), *files.rbegin()), kDisagreed, {"rank-00000", "rank-00001"});
  });
}

TEST_CASE("a save that a rank never joins ends with its group, or at its timeout", "[host]") {
  const TemporaryDirectory folder;
  std::atomic<bool> done = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const ProcessGroup group = *ok(world.subgroup({0, 1}));
    if (world.rank() == 1) return wait_until([&] { return done.load(); });
    const Future<void> abandoned = save_checkpoint(folder.path(), {}, group);
    group.abort("the step failed");
    expect_error(abandoned, absl::StatusCode::kAborted, {"the step failed"});
    expect_error(save_checkpoint(folder.path(), {}, world, {.timeout = absl::Milliseconds(100)}),
                 absl::StatusCode::kDeadlineExceeded, {"rank 1"});
    done = true;
  });
  CHECK(files_in(folder.path()).empty());
}

TEST_CASE("a save removes only funcol's files", "[host]") {
  const TemporaryDirectory folder;
  const std::string orphan = "funcol-0123456789abcdef";
  for (const std::string& name : {orphan, orphan + ".kept", std::string("elsewhere")}) {
    fs::create_directory(folder.file(name));
    folder.write(name + "/rank-00000.safetensors", "data");
  }
  fs::create_directory_symlink("elsewhere", folder.file("funcol-aaaaaaaaaaaaaaaa"));
  folder.write(orphan + "/rank-00000.safetensors.txt", "notes");
  folder.write("model.safetensors", "a model");
  std::set<std::string> kept = files_in(folder.path());
  kept.erase(folder.file(orphan + "/rank-00000.safetensors"));
  on_ranks(1, [&](const ProcessGroup& world) {
    for (const int step : {1, 2}) ok(save_step(folder.path(), line_of(world), world, step));
    EXPECT(verified_step(folder.path(), world) == 2);
  });
  const std::set<std::string> after = files_in(folder.path());
  CHECK(std::ranges::includes(after, kept));
  // The index, and one generation's lock, data and checksums.
  CHECK(after.size() == kept.size() + 4);
}

}  // namespace funcol::test
