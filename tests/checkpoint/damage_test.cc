// A damaged checkpoint is an error that names the file, and never looks like no checkpoint.
#include <fstream>

#include "states.h"

namespace funcol::test {
namespace {

void overwrite(const std::string& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

absl::Status load_everything(const std::string& path, const ProcessGroup& world,
                             const DeviceMesh& mesh) {
  FUNCOL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::open(path, world));
  for (const std::string& name : checkpoint.names()) {
    FUNCOL_RETURN_IF_ERROR(checkpoint.load(name, mesh, {Shard(0)}).status());
  }
  return absl::OkStatus();
}

}  // namespace

TEST_CASE("a change to any byte of any file is found", "[host]") {
  const TemporaryDirectory folder;
  on_ranks(1, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    ok(save_step(folder.path(), mesh, world, 1));
    for (const std::string& path : files_in(folder.path())) {
      const std::string good = read_file(path);
      std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
      for (int place = 0; place < std::ssize(good); ++place) {
        file.seekp(place).put(static_cast<char>(good[place] ^ 1 << place % 8)).flush();
        const absl::Status outcome = load_everything(folder.path(), world, mesh);
        const bool is_version = good.substr(0, place).ends_with("\"version\": ");
        expect_error(outcome, is_version ? outcome.code() : kDamaged, {fs::path(path).filename()});
        file.seekp(place).put(good[place]).flush();
      }
    }
    EXPECT(verified_step(folder.path(), world) == 1);
  });
}

TEST_CASE("a missing, short, long or stale file is an error on every rank", "[host]") {
  const TemporaryDirectory folder;
  const TemporaryDirectory other;
  on_ranks(2, [&](const ProcessGroup& world) {
    ok(save_step(folder.path(), line_of(world), world, 1));
    ok(save_step(other.path(), line_of(world), world, 2));
  });
  const std::string name =
      GENERATE("rank-00001.safetensors", "rank-00001.safetensors.checksums", "funcol.index.json");
  const std::string path = *files_in(folder.path(), name).begin();
  const std::string good = read_file(path);
  std::string named = name;
  const std::string harm = GENERATE("missing", "empty", "short", "long", "stale");
  CAPTURE(name, harm);
  if (harm == "missing") fs::remove(path);
  if (harm == "empty") overwrite(path, "");
  if (harm == "short") overwrite(path, good.substr(0, good.size() - 1));
  if (harm == "long") overwrite(path, good + " ");
  if (harm == "stale") {
    overwrite(path, read_file(*files_in(other.path(), name).begin()));
    if (name.ends_with(".json")) named = "rank-0000";
  }
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    expect_error(load_everything(folder.path(), world, mesh), kDamaged, {named});
    ok(save_step(folder.path(), mesh, world, 3));
    EXPECT(verified_step(ok(Checkpoint::open(folder.path(), world)), mesh) == 3);
  });
}

TEST_CASE("only a path where nothing was ever committed is not found", "[host]") {
  const TemporaryDirectory folder;
  folder.write("notes.txt", "");
  fs::create_directory(folder.file("funcol-0123456789abcdef"));
  folder.write("funcol-0123456789abcdef/index.pending", "");
  folder.write("funcol-0123456789abcdef/rank-00000.safetensors", "");
  fs::create_directory_symlink("unmounted", folder.file("link"));
  for (const char* name : {"pickled/pytorch_model.bin", "adapter/adapter_model.safetensors"}) {
    fs::create_directory(fs::path(folder.file(name)).parent_path());
    folder.write(name, "");
  }
  on_ranks(2, [&](const ProcessGroup& world) {
    expect_error(Checkpoint::open(folder.path(), world), absl::StatusCode::kNotFound);
    expect_error(Checkpoint::open(folder.file("a/b"), world), absl::StatusCode::kNotFound);
    expect_error(Checkpoint::open(folder.file("link"), world), kDamaged, {"link"});
    expect_error(Checkpoint::open(folder.file("link/run"), world), kDamaged, {"leads nowhere"});
    expect_error(Checkpoint::open(folder.file("pickled"), world), absl::StatusCode::kUnimplemented,
                 {"pytorch_model.bin"});
    expect_error(Checkpoint::open(folder.file("adapter"), world), kRefused,
                 {"adapter_model.safetensors"});
    expect_error(save_step(folder.file("notes.txt/run"), line_of(world), world, 1), kRefused,
                 {"Not a directory"});
    expect_error(Checkpoint::open(folder.file("notes.txt"), world), kDamaged, {"notes.txt"});
    expect_error(Checkpoint::open(world.rank() == 0 ? folder.path() : "", world), kRefused);
    ok(save_step(folder.path(), line_of(world), world, 1));
    const Checkpoint checkpoint = ok(Checkpoint::open(folder.path(), world));
    expect_error(checkpoint.load("absent", line_of(world), {Shard(0)}), kRefused, {"\"absent\""});
    expect_error(checkpoint.load("bias", line_of(world), {Shard(1)}), kRefused,
                 {"Checkpoint::load at", "\"bias\""});
    ok(checkpoint.load("bias", line_of(world), {Shard(-world.rank())}));
    expect_error(checkpoint.load("weight", line_of(world), {Shard(world.rank())}), kDisagreed,
                 {"S(0)", "S(1)"});
  });
}

TEST_CASE("a later version of the format is refused as such", "[host]") {
  const TemporaryDirectory folder;
  folder.write("funcol.index.json", R"({"format": "funcol-checkpoint", "version": 2})");
  on_ranks(1, [&](const ProcessGroup& world) {
    expect_error(Checkpoint::open(folder.path(), world), absl::StatusCode::kUnimplemented,
                 {"funcol.index.json", "version 2"});
  });
}

}  // namespace funcol::test
