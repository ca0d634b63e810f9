// Files that other programs wrote, and files that no program should.
#include <sys/stat.h>

#include "states.h"

namespace funcol::test {
namespace {

std::string safetensors_file(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

std::string entry_json(const std::string& name, const std::string& dtype, const std::string& shape,
                       const std::string& offsets) {
  return text("\"", name, R"(":{"dtype":")", dtype, R"(","shape":[)", shape,
              R"(],"data_offsets":[)", offsets, "]}");
}

// A tensor of 40 by 30, at an odd offset, after a tensor whose dtype funcol lacks.
std::string unaligned_file(const std::string& name, const Array& values) {
  std::string header =
      text(R"({"__metadata__":{"format":"pt"},)", entry_json("scales", "F4", "6", "0,3"), ",",
           entry_json(name, "F32", "40,30", "3,4803"), "}");
  header.resize(header.size() + header.size() % 2, ' ');
  return safetensors_file(
      header, "abc" + std::string(reinterpret_cast<const char*>(values.values.data()), 4800));
}

}  // namespace

TEST_CASE("a single file loads by its folder or its name, unaligned or not", "[ranks2]") {
  const TemporaryDirectory folder;
  const Array whole = pattern({40, 30}, 1);
  const std::string file = folder.write("model.safetensors", unaligned_file("w", whole));
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    for (const std::string& path : {folder.path(), file}) {
      const Checkpoint checkpoint = ok(Checkpoint::open(path, world));
      EXPECT(checkpoint.names() == std::vector<std::string>{"scales", "w"});
      EXPECT(checkpoint.metadata().at("format") == "pt");
      for (const int dim : {0, 1}) expect_loads(checkpoint, "w", whole, mesh, {Shard(dim)});
      expect_error(checkpoint.load("scales", mesh, {Shard(0)}), absl::StatusCode::kUnimplemented,
                   {"F4", "scales"});
    }
    // From now on the folder stands for funcol's checkpoint, and the file for the model.
    ok(save_step(folder.path(), mesh, world, 1));
    EXPECT(verified_step(folder.path(), world) == 1);
    expect_loads(ok(Checkpoint::open(file, world)), "w", whole, mesh, {Shard(1)});
  });
}

TEST_CASE("a sharded model loads through the links of the Hugging Face cache", "[host]") {
  const TemporaryDirectory cache;
  fs::create_directory(cache.file("snapshot"));
  const auto add = [&](const std::string& name, const std::string& blob, const std::string& bytes) {
    cache.write(blob, bytes);
    fs::create_symlink("../" + blob, cache.file("snapshot/" + name));
  };
  const std::string first = "model-00001-of-00002.safetensors";
  const std::string second = "model-00002-of-00002.safetensors";
  const std::string index = "model.safetensors.index.json";
  const auto index_with = [&](const std::string& file) {
    return text("\xEF\xBB\xBF{\r\n", R"("metadata": {"total_size": 9600}, "weight_map": {"a": ")",
                first, R"(", "b": ")", file, "\"}}\r\n");
  };
  add(first, "1", unaligned_file("a", pattern({40, 30}, 1)));
  add(second, "2", unaligned_file("b", pattern({40, 30}, 2)));
  add(index, "3", index_with(second));
  on_ranks(1, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = line_of(world);
    const auto open = [&] { return Checkpoint::open(cache.file("snapshot"), world); };
    const Checkpoint checkpoint = ok(open());
    EXPECT(checkpoint.names() == std::vector<std::string>{"a", "b"});
    expect_loads(checkpoint, "a", pattern({40, 30}, 1), mesh, {Shard(0)});
    expect_loads(ok(Checkpoint::open(cache.file("snapshot/" + index), world)), "b",
                 pattern({40, 30}, 2), mesh, {Shard(0)});

    fs::rename(cache.write("new", unaligned_file("b", pattern({40, 30}, 3))), cache.file("2"));
    expect_error(checkpoint.load("b", mesh, {Shard(0)}), kDamaged, {second, "changed"});

    for (const std::string& outside : {std::string("../2"), cache.file("2"), std::string()}) {
      cache.write("3", index_with(outside));
      expect_error(open(), kDamaged, {index, "within its folder"});
    }
    cache.write("3", index_with(first));
    expect_error(open(), kDamaged, {first, "lacks \"b\""});
    cache.write("3", index_with(second));
    fs::remove(cache.file("2"));
    expect_error(open(), kDamaged, {second, "missing"});
    EXPECT(mkfifo(cache.file("2").c_str(), 0600) == 0);
    expect_error(open(), kDamaged, {second, "regular"});
    fs::remove(cache.file("snapshot/" + index));
    expect_error(open(), kDamaged, {index, "missing"});
  });
}

TEST_CASE("a bad header is refused with its reason", "[host]") {
  const auto with = [](const std::string& members) {
    return safetensors_file("{" + members + "}", "12345678");
  };
  const std::string good = entry_json("a", "U8", "8", "0,8");
  const std::pair<std::string, std::string> cases[] = {
      {"1234", "ends before"},
      {std::string(8, '\xff') + "{}", "claims"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs"},
      {safetensors_file("[]", ""), "not an object"},
      {safetensors_file(std::string("{}\0x", 4), ""), "not valid"},
      {with(entry_json("\xff", "U8", "8", "0,8")), "not valid"},
      {with(good + "," + good), "twice"},
      {with(R"("a":)" + std::string(100'000, '[')), "nests"},
      {with(R"("a":1)"), "\"dtype\""},
      {with(good + R"(,"__metadata__":{"step":1})"), "no string"},
      {with(good + "," + entry_json("b", "U8", "4", "4,8")), "begins at 4"},
      {with(entry_json("a", "U8", "4", "4,8")), "begins at 4"},
      {with(entry_json("a", "U8", "4", "0,4")), "it has 8"},
      {with(entry_json("a", "U8", "16", "0,16")), "it has 8"},
      {with(entry_json("a", "F32", "8", "0,8")), "needs 32"},
      {with(entry_json("a", "U8", "8", "8,0")), "beginning and an end"},
      {with(entry_json("a", "U8", "-8", "0,8")), "whole number"},
      {with(entry_json("a", "U8", "8.5", "0,8")), "whole number"},
      {with(entry_json("a", "F4", "8", "0,18446744073709551615")), "whole number"},
      {with(entry_json("a", "F64", "2305843009213693953", "0,8")), "overflows"}};
  const TemporaryDirectory folder;
  on_ranks(1, [&](const ProcessGroup& world) {
    ok(Checkpoint::open(folder.write("bad.safetensors", with(good)), world));
    for (const auto& [contents, reason] : cases) {
      expect_error(Checkpoint::open(folder.write("bad.safetensors", contents), world), kDamaged,
                   {"bad.safetensors", reason});
    }
  });
}

}  // namespace funcol::test
