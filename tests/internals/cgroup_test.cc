#include "base/cgroup.h"

#include <filesystem>
#include <string>

#include "base/status.h"
#include "support/catch.h"
#include "support/temporary_directory.h"

namespace funcol::detail {
namespace {

// A made-up /proc and /sys.
class CgroupFiles {
 public:
  CgroupFiles(const std::string& cgroups, const std::string& mounts) {
    write("proc/self/cgroup", cgroups);
    write("proc/self/mountinfo", text("20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n", mounts));
  }

  void write(const std::string& path, const std::string& content) const {
    std::filesystem::create_directories(std::filesystem::path(root_.file(path)).parent_path());
    root_.write(path, content + '\n');
  }
  // 0 for no limit.
  uint64_t memory() const { return cgroup_memory(root_.path()).limit.value_or(0); }
  uint64_t available() const { return cgroup_memory(root_.path()).available.value(); }
  double cores() const { return cgroup_cpu_quota(root_.path()).value_or(0); }

 private:
  test::TemporaryDirectory root_;
};

std::string unified_mount(const std::string& shown, const std::string& point = "/cg") {
  return text("30 20 0:26 ", shown, ' ', point, " rw shared:4 master:2 - cgroup2 cgroup2 rw\n");
}

std::string controller_mount(const std::string& shown, const std::string& controllers) {
  return text("31 20 0:27 ", shown, " /cg/", controllers, " rw - cgroup cgroup rw,", controllers,
              '\n');
}

TEST_CASE("cgroup v2: the tightest limit counts, at whichever ancestor it is") {
  const CgroupFiles files("0::/job/step:0/task", unified_mount("/"));
  const std::vector<std::string> levels = {"cg/job", "cg/job/step:0", "cg/job/step:0/task"};
  for (const std::string& level : levels) {
    files.write(level + "/memory.max", "max");
    files.write(level + "/cpu.max", "max 100000");
  }
  files.write("cg/job/other/memory.max", "1");
  CHECK(files.memory() == 0);
  CHECK(files.cores() == 0);

  const std::string tightest = GENERATE_COPY(from_range(levels));
  for (const std::string& level : levels) {
    files.write(level + "/memory.max", level == tightest ? "5368709120" : "8589934592");
    files.write(level + "/cpu.max", level == tightest ? "300000 200000" : "200000 100000");
  }
  CHECK(files.memory() == uint64_t{5} << 30);
  CHECK(files.cores() == 1.5);
}

TEST_CASE("cgroups: available memory is the least that any level leaves, caches included") {
  const CgroupFiles unified("0::/job/task", unified_mount("/"));
  unified.write("cg/job/task/memory.max", "500");
  unified.write("cg/job/task/memory.current", "100");
  CHECK(unified.available() == 400);
  unified.write("cg/job/memory.max", "1000");
  unified.write("cg/job/memory.current", "990");
  unified.write("cg/job/memory.stat", "shmem 700\nactive_file 20\ninactive_file 30");
  CHECK(unified.available() == 60);
  unified.write("cg/job/memory.current", "2000");
  CHECK(unified.available() == 0);

  const CgroupFiles legacy("4:memory:/job", controller_mount("/", "memory"));
  legacy.write("cg/memory/job/memory.limit_in_bytes", "1000");
  legacy.write("cg/memory/job/memory.usage_in_bytes", "900");
  legacy.write("cg/memory/job/memory.stat", "active_file 1\ntotal_active_file 20");
  CHECK(legacy.available() == 120);
}

TEST_CASE("cgroup v1: each controller has its own hierarchy, which wins over v2's") {
  const CgroupFiles files("5:cpuset:/c\n4:memory:/a/b\n3:cpu,cpuacct:/c/d\n0::/",
                          controller_mount("/", "cpuset") + controller_mount("/", "memory") +
                              controller_mount("/", "cpu,cpuacct") + unified_mount("/", "/v2"));
  files.write("v2/memory.max", "1");
  files.write("cg/memory/a/b/memory.limit_in_bytes", "9223372036854771712");
  files.write("cg/cpu,cpuacct/c/d/cpu.cfs_quota_us", "-1");
  files.write("cg/cpu,cpuacct/c/d/cpu.cfs_period_us", "100000");
  CHECK(files.memory() == 0);
  CHECK(files.cores() == 0);

  files.write("cg/memory/a/memory.limit_in_bytes", "8192");
  files.write("cg/cpu,cpuacct/c/cpu.cfs_quota_us", "25000");
  files.write("cg/cpu,cpuacct/c/cpu.cfs_period_us", "50000");
  CHECK(files.memory() == 8192);
  CHECK(files.cores() == 0.5);
}

TEST_CASE("cgroup v1: the limit of an ancestor that a container cannot see counts") {
  const CgroupFiles files("4:memory:/pod/box", controller_mount("/pod/box", "memory"));
  files.write("cg/memory/memory.limit_in_bytes", "8192");
  CHECK(files.memory() == 8192);
  files.write("cg/memory/memory.stat", "cache 1\nhierarchical_memory_limit 4096\ntotal_rss 2");
  CHECK(files.memory() == 4096);
}

TEST_CASE("a cgroup is found below whichever cgroup its mount shows") {
  const auto limit = [](const std::string& own, const std::string& mounts) {
    const CgroupFiles files("0::" + own, mounts);
    files.write("cg/memory.max", "300");
    files.write("cg/inner/memory.max", "200");
    files.write("all groups/pod/memory.max", "100");
    files.write("memory.max", "1");
    return files.memory();
  };
  CHECK(limit("/", unified_mount("/")) == 300);
  CHECK(limit("/pod/box", unified_mount("/pod/box")) == 300);
  CHECK(limit("/pod/box/inner", unified_mount("/pod/box")) == 200);
  CHECK(limit("/a\\x2db/inner", unified_mount("/a\\134x2db")) == 200);
  // The mount that shows the most ancestors is used, unless another hides it.
  CHECK(limit("/pod/box", unified_mount("/pod/box") + unified_mount("/", "/all\\040groups")) ==
        100);
  CHECK(limit("/pod/inner", unified_mount("/") + unified_mount("/pod")) == 200);
  // These mounts show other processes' cgroups.
  CHECK(limit("/pod/box2", unified_mount("/pod/box")) == 0);
  CHECK(limit("/pod", unified_mount("/pod/box")) == 0);
  CHECK(limit("/../other", unified_mount("/")) == 0);
  CHECK(limit("/", unified_mount("/..")) == 0);
}

TEST_CASE("missing or damaged cgroup files give no limit") {
  const test::TemporaryDirectory empty;
  CHECK_FALSE(cgroup_memory(empty.path()).limit);
  CHECK_FALSE(cgroup_cpu_quota(empty.path()));

  const CgroupFiles files("\n0\n0::/", "-\n1 2 3 4 5 6 - cgroup2\n" + unified_mount("/"));
  files.write("cg/memory.max", GENERATE("", "12x", "-4", "99999999999999999999"));
  files.write("cg/cpu.max", GENERATE("", "100", "100 0"));
  CHECK(files.memory() == 0);
  CHECK(files.cores() == 0);
}

}  // namespace
}  // namespace funcol::detail
