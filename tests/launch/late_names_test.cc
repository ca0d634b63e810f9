// Jobs whose MASTER_ADDR resolves late, or never.
#include "base/status.h"
#include "job.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

// Runs `script` with a network of its own, where the file `hosts` is the only source of names.
ProcessResult run_with_own_names(const std::string& script) {
  const TemporaryDirectory directory;
  directory.write("hosts", "");
  directory.write("nsswitch", "hosts: files\n");
  const auto run = [&](const std::string& rest) {
    return run_process({"unshare", "-mn", "sh", "-ec", R"(
                           ip link set lo up; ip address add 10.0.0.1 dev lo
                           mount --bind hosts /etc/hosts; mount --bind nsswitch /etc/nsswitch.conf
                           set +e; )" + rest},
                       {.environment = {{"FUNCOL", FUNCOL_COMMAND},
                                        {"MEMBER", JOB_MEMBER},
                                        {"FUNCOL_JOB_SECRET", "s"},
                                        {"MASTER_ADDR", "first"},
                                        {"MASTER_PORT", "29500"},
                                        {"WORLD_SIZE", "2"}},
                        .directory = directory.path()});
  };
  const ProcessResult probe = run("true");
  if (probe.exit_status != 0) skip(detail::text("no namespaces can be made: ", probe.err));
  return run(script);
}

TEST_CASE("ranks and launchers wait for the master's name to resolve", "[.late_names]") {
  const std::string start =
      GENERATE(R"(RANK=$i "$MEMBER" 1)",
               R"("$FUNCOL" run -n 1 --nnodes 2 --node-rank $i --master first:29500 "$MEMBER" 1)");
  const ProcessResult result = run_with_own_names(detail::text(
      "for i in 0 1; do ", start, " & done; sleep 1; echo 10.0.0.1 first >>hosts; wait"));
  INFO(result);
  CHECK(result.out == "100;101;\n100;101;\n");
}

TEST_CASE("a name that never resolves is the cause that the timeout gives", "[.late_names]") {
  const std::string start =
      GENERATE("RANK=$i \"$FUNCOL\" doctor",
               R"("$FUNCOL" run -n 1 --nnodes 2 --node-rank $i --master first:29500 true)");
  const int index = GENERATE(0, 1);
  const ProcessResult result = run_with_own_names(
      detail::text("export FUNCOL_TIMEOUT=200ms; i=", index, "; ", start, " 2>&1"));
  INFO(result);
  CHECK(result.exit_status != 0);
  CHECK(contains(result.out, index == 0 ? "got no address in time" : "no answer within"));
  CHECK(contains(result.out, "cannot resolve \"first\": "));
}

}  // namespace
}  // namespace funcol::test
