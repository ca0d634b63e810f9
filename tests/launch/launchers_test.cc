// init() under the variables of other launchers, without those launchers.
#include <deque>

#include "base/status.h"
#include "funcol/process_group/store.h"
#include "job.h"

namespace funcol::test {
namespace {

// What each launcher gives rank $r of a job that has 2 ranks, $here of them on this host.
const Strings kImitations = {
    "OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=$here "
    "PMIX_NAMESPACE=prterun-$$@1",
    "PMI_RANK=$r PMI_SIZE=2 MPI_LOCALNRANKS=$here",
    // With srun's own PMI, which is not Hydra.
    "SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=$here SLURM_JOB_ID=$PPID "
    "SLURM_STEP_ID=$$ PMI_RANK=$r PMI_SIZE=2"};

// A shell plays the launcher, and starts `command` twice.
Strings imitate(const std::string& variables, const Strings& command, int here = 2) {
  return in_shell(detail::text("here=", here, "; r=1; ", variables, R"( "$@" & r=0; )", variables,
                               R"( "$@" && wait $!)"),
                  command);
}

void require_lines(const ProcessResult& result, const Strings& lines) {
  INFO(result);
  REQUIRE(result.exit_status == 0);
  REQUIRE(sorted_lines(result.out) == lines);
}

TEST_CASE("jobs of another launcher start at once on one host, with no setting, and do not mix") {
  const std::string variables = GENERATE(from_range(kImitations));
  // All share what a shell may have left set. Each rank runs two programs, of two worlds each.
  const ProcessOptions options = {
      .environment = {{"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", "1"}, {"WORLD_SIZE", "8"}}};
  std::deque<Subprocess> jobs;
  for (const char* number : {"1", "2", "3"}) {
    jobs.emplace_back(
        imitate(variables, in_shell(R"("$@" && "$@"; exit)", {JOB_MEMBER, number, "2"})), options);
  }
  for (int number = 1; number <= 3; ++number) {
    require_lines(jobs[number - 1].wait(), Strings(8, detail::text(number, "00;", number, "01;")));
  }
}

TEST_CASE("across hosts, another launcher's job needs an address and a secret") {
  const std::string variables = GENERATE(from_range(kImitations));
  const Strings command = imitate(variables, {JOB_MEMBER, "1"}, /*here=*/1);
  const ProcessResult bare = run_process(command);
  CHECK(contains(bare.err, "MASTER_ADDR, MASTER_PORT are not set"));
  CHECK(contains(bare.err, "FUNCOL_JOB_SECRET"));
  CHECK(contains(
      run_process(command, {.environment = {{"MASTER_ADDR", "192.0.2.1"}, {"MASTER_PORT", "1"}}})
          .err,
      "needs a secret: set FUNCOL_JOB_SECRET"));
  require_lines(run_process(command, {.environment = {{"MASTER_ADDR", "127.0.0.1"},
                                                      {"MASTER_PORT", unused_port()},
                                                      {"FUNCOL_JOB_SECRET", "shared"}}}),
                Strings(2, "100;101;"));
}

TEST_CASE("the innermost launcher wins") {
  for (const std::string& outer : kImitations) {
    require_lines(run_process(imitate(outer, {FUNCOL_COMMAND, "run", "-n", "3", JOB_MEMBER, "1"})),
                  Strings(6, "100;101;102;"));
    require_lines(
        run_process(imitate(
            outer, in_shell(R"(RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=1 exec "$@")",
                            {JOB_MEMBER, "1"}))),
        Strings(2, "100;"));
  }
  for (const std::string& inner : {kImitations[0], kImitations[1]}) {
    Strings command = imitate(inner, {JOB_MEMBER, "1"});
    const Strings in_slurm = imitate(kImitations[2], command);
    command.insert(command.begin(), {FUNCOL_COMMAND, "run", "-n", "1", "--"});
    require_lines(run_process(command), Strings(2, "100;101;"));
    require_lines(run_process(in_slurm), Strings(4, "100;101;"));
  }
}

TEST_CASE("a batch script, salloc's shell and a step of one task are no job") {
  const std::string step = GENERATE("", "4294967290", "0");
  const ProcessOptions options = {.environment = {{"SLURM_PROCID", "0"},
                                                  {"SLURM_NTASKS", step == "0" ? "1" : "4"},
                                                  {"SLURM_JOB_ID", "7"},
                                                  {"SLURM_STEP_ID", step}}};
  require_lines(run_process({JOB_MEMBER, "1"}, options), {"100;"});
  const ProcessResult stress =
      run_process({FUNCOL_COMMAND, "stress", "-n", "2", "--cases", "2", "--threads"}, options);
  INFO(stress);
  CHECK(stress.exit_status == 0);
}

TEST_CASE("the tools join another launcher's job") {
  const std::string variables = GENERATE(from_range(kImitations));
  const ProcessResult stress =
      run_process(imitate(variables, {FUNCOL_COMMAND, "stress", "--cases", "5"}));
  INFO(stress);
  CHECK(stress.exit_status == 0);
  CHECK(contains(stress.out, "2 ranks"));
  CHECK(contains(run_process(imitate(variables, {FUNCOL_COMMAND, "doctor"})).out,
                 "rank 1 of 2 under"));
}

TEST_CASE("after a restart that the agents count differently, the new ranks meet") {
  const absl::StatusOr<TcpStoreServer> agent = TcpStoreServer::listen();
  REQUIRE_OK(agent.status());
  const auto worker = [&](const char* rank, const char* restarts) {
    return ProcessOptions{.environment = {{"RANK", rank},
                                          {"WORLD_SIZE", "2"},
                                          {"LOCAL_WORLD_SIZE", "1"},
                                          {"MASTER_ADDR", "127.0.0.1"},
                                          {"MASTER_PORT", std::to_string(agent->port())},
                                          {"FUNCOL_JOB_SECRET", "unknown to the agent"},
                                          {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                                          {"TORCHELASTIC_RUN_ID", "run"},
                                          {"TORCHELASTIC_RESTART_COUNT", restarts}}};
  };
  const auto store = connect_tcp_store("127.0.0.1", agent->port());
  REQUIRE_OK(store.status());
  {
    const Subprocess first_zero({JOB_MEMBER, "1"}, worker("0", "0"));
    REQUIRE_OK((*store)->get("funcol//run/rounds/2/1/opened", absl::Minutes(1)).status());
  }
  Subprocess one({JOB_MEMBER, "2", "2"}, worker("1", "1"));
  REQUIRE_OK((*store)->get("funcol//run/rounds/2/1/bell", absl::Minutes(1)).status());
  require_lines(run_process({JOB_MEMBER, "2", "2"}, worker("0", "0")), Strings(2, "200;201;"));
  require_lines(one.wait(), Strings(2, "200;201;"));
}

}  // namespace
}  // namespace funcol::test
