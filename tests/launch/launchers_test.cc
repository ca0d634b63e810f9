// init() under the variables of other launchers, without those launchers.
#include <poll.h>

#include <deque>
#include <filesystem>

#include "base/socket.h"
#include "base/status.h"
#include "funcol/process_group/init.h"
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
    "SLURM_STEP_ID=$$ PMI_RANK=$r PMI_SIZE=2 PMIX_RANK=$r",
    "FLUX_TASK_RANK=$r FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=$((3 - here)) FLUX_JOB_ID=f$$ PMI_RANK=$r "
    "PMI_SIZE=2"};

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
  for (const std::string& inner : {kImitations[0], kImitations[1], kImitations[3]}) {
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

// `variables` are a shell's assignments.
ProcessResult run_member_with(const std::string& variables) {
  return run_process(in_shell(variables + R"( "$@"; exit)", {JOB_MEMBER, "1"}));
}

TEST_CASE("one of several processes that cannot join says what to set, and is no world of one") {
  const std::string variables = GENERATE(
      "PMIX_RANK=0 PMIX_NAMESPACE=gone", "PMIX_RANK=1", "PMI_ID=0",
      "PMI_ID=0 PMI_PORT=nonsense MPI_LOCALNRANKS=1", "MPI_LOCALNRANKS=2", "MPI_LOCALRANKID=1",
      "PMI_RANK=0 PMI_SIZE=2", "PMI_LOCAL_SIZE=2", "OMPI_COMM_WORLD_LOCAL_SIZE=2", "LOCAL_RANK=1",
      "LOCAL_RANK=0 LOCAL_WORLD_SIZE=2", "FLUX_TASK_RANK=0", "PALS_RANKID=0", "PALS_LOCAL_SIZE=2",
      "ALPS_APP_PE=0", "JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2", "MV2_COMM_WORLD_SIZE=2",
      "MPIRUN_RANK=1", "MP_CHILD=0", "HOROVOD_RANK=0 HOROVOD_SIZE=2",
      "SLURM_PROCID=1 SLURM_NTASKS=2", "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2",
      "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2", "SLURM_STEPID=0 SLURM_PROCID=0 SLURM_NTASKS=2",
      "NEW_RANK=0 NEW_WORLD_SIZE=2", "NEW_COMM_WORLD_RANK=1 NEW_COMM_WORLD_SIZE=2");
  const ProcessResult result = run_member_with(variables);
  INFO(variables << '\n' << result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "MASTER_ADDR"));
  // What the message advises works.
  require_lines(run_process(in_shell(variables + R"( "$@")",
                                     {FUNCOL_COMMAND, "run", "-n", "1", JOB_MEMBER, "1"})),
                {"100;"});
}

TEST_CASE("a job of one process does not hide the processes that it starts") {
  const std::string outer = GENERATE("SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1",
                                     "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1");
  const std::string inner = GENERATE("PMIX_RANK=0 PMIX_NAMESPACE=gone", "PALS_RANKID=0",
                                     "PMI_RANK=0 PMI_SIZE=2", "LOCAL_WORLD_SIZE=2");
  const ProcessResult result = run_process(
      in_shell(outer + R"( "$@"; exit)", in_shell(inner + R"( "$@"; exit)", {JOB_MEMBER, "1"})));
  INFO(outer << '\n' << inner << '\n' << result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "MASTER_ADDR"));
}

TEST_CASE("variables that show no other process leave a world of one") {
  const std::string variables = GENERATE(
      "LOCAL_RANK=0 LOCAL_WORLD_SIZE=1", "LOCAL_RANK=-1", "LORA_RANK=8 LORA_SIZE=16",
      "NEW_RANK=0 NEW_WORLD_SIZE=1", "NEW_WORLD_SIZE=4", "PMI_RANK=0 PMI_SIZE=1",
      "JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=1", "PMIX_MCA_gds=hash PMIX_INSTALL_PREFIX=/opt",
      "FLUX_URI=local:///none", "PBS_JOBID=7 PBS_NP=4", "LSB_JOBID=7 LSB_DJOB_NUMPROC=4",
      "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8 SLURM_NNODES=2",
      "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1 PMIX_RANK=0 PALS_RANKID=0 WORLD_SIZE=8",
      "PMIX_RANK=0 PMIX_NAMESPACE=7 OMPI_MCA_ess=singleton");
  INFO(variables);
  require_lines(run_member_with(variables), {"100;"});
}

TEST_CASE("a size of one in the options gives a world of one under any launcher") {
  const char* rank = GENERATE("ALPS_APP_PE", "PMIX_RANK", "PMI_RANK");
  setenv(rank, "1", /*replace=*/1);
  const absl::StatusOr<ProcessGroup> world = init({.size = 1});
  unsetenv(rank);
  REQUIRE_OK(world.status());
  CHECK(world->size() == 1);
}

TEST_CASE("any launcher that gives a rank and a size can meet at MASTER_ADDR") {
  const std::string variables =
      GENERATE("PMI_RANK=$r PMI_SIZE=2 PMIX_RANK=$r PALS_RANKID=$r",
               "JSM_NAMESPACE_RANK=$r JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_LOCAL_SIZE=2",
               "MV2_COMM_WORLD_RANK=$r MV2_COMM_WORLD_SIZE=2 PMI_ID=$r MPIRUN_RANK=$r",
               "HOROVOD_RANK=$r HOROVOD_SIZE=2", "ALPS_APP_PE=$r RANK=$r WORLD_SIZE=2");
  require_lines(
      run_process(imitate(variables, {JOB_MEMBER, "1"}),
                  {.environment = {{"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", unused_port()}}}),
      Strings(2, "100;101;"));
}

// Plays Hydra's proxy under -pmi-port.
class PmiServer {
 public:
  std::string port() const { return std::to_string(listeners_.port); }
  std::string variables() const {
    return detail::text("PMI_ID=$r PMI_PORT=127.0.0.1:", port(), " MPI_LOCALNRANKS=$here");
  }

  // Answers one rank, with `size` as its job's.
  void serve(const std::string& size) const {
    const int listener = listeners_.sockets.front().get();
    REQUIRE_OK(detail::wait_for_descriptor(listener, POLLIN, deadline_));
    const detail::FileDescriptor rank = detail::accept_from(listener).value();
    const std::string hello = read_line(rank);
    REQUIRE(hello.starts_with("cmd=initack pmiid="));
    REQUIRE_OK(
        detail::send_bytes(rank.get(),
                           detail::text("cmd=initack\ncmd=set size=", size,
                                        "\ncmd=set rank=", hello.back(), "\ncmd=set debug=0\n"),
                           deadline_));
    REQUIRE(read_line(rank) == "cmd=finalize");
    REQUIRE_OK(detail::send_bytes(rank.get(), "cmd=finalize_ack\n", deadline_));
  }

 private:
  std::string read_line(const detail::FileDescriptor& rank) const {
    std::string line;
    while (!line.ends_with('\n')) line += detail::receive_bytes(rank.get(), 1, deadline_).value();
    line.pop_back();
    return line;
  }

  detail::Listeners listeners_ = detail::listen_on("127.0.0.1", 0).value();
  detail::Deadline deadline_{absl::Minutes(1)};
};

TEST_CASE("ranks ask the server at PMI_PORT for the job's size, once for all of their worlds") {
  const PmiServer server;
  Subprocess ranks(imitate(server.variables(), {JOB_MEMBER, "1", "2"}));
  server.serve("2");
  server.serve("2");
  require_lines(ranks.wait(), Strings(4, "100;101;"));
}

TEST_CASE("a job at PMI_PORT that spans hosts, or has no proper size, is refused") {
  const PmiServer server;
  const std::string size = GENERATE("2", "0", "many", "65536");
  Subprocess rank(in_shell("r=0 here=1; " + server.variables() + R"( "$@")", {JOB_MEMBER, "1"}));
  server.serve(size);
  const ProcessResult result = rank.wait();
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, size == "2" ? "has started ranks on several hosts" : "RANK=$PMI_ID"));
}

TEST_CASE("a silent server at PMI_PORT, or one that MPI is connected to, is an error") {
  const PmiServer server;
  const auto doctor_after = [&](const std::string& first) {
    return run_process(
               {"bash", "-c", first + "r=0 here=1; " + server.variables() + R"( "$0" doctor)",
                FUNCOL_COMMAND},
               {.environment = {{"FUNCOL_TIMEOUT", "100ms"}}})
        .out;
  };
  CHECK(contains(doctor_after(""), "the job's size is unknown"));
  CHECK(contains(doctor_after("exec 9<>/dev/tcp/127.0.0.1/" + server.port() + "; "),
                 "MPI library needs it"));
}

TEST_CASE("a program that links MPI and has not started it leaves the launcher's server alone") {
  // LD_PRELOAD cannot take a path with spaces, so the program runs in the library's folder.
  const std::filesystem::path library = UNSTARTED_MPI;
  const std::string mpi =
      detail::text("cd ", library.parent_path(), "; r=0 here=1; LD_PRELOAD=./", library.filename(),
                   " ASAN_OPTIONS=verify_asan_link_order=0 ");
  CHECK(contains(run_member_with(mpi + "PMIX_RANK=0").err, "must call MPI_Init first"));
  const PmiServer server;
  CHECK(contains(run_member_with(mpi + server.variables()).err, "MPI library needs it"));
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
