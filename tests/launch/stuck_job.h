#pragma once

#include <filesystem>
#include <memory>

#include "base/status.h"
#include "common/json.h"
#include "job.h"
#include "support/temporary_directory.h"

namespace funcol::test {

// Three ranks of stuck_rank, with temporary files of their own.
class StuckJob {
 public:
  enum class Start { kByFuncolRun, kDirectly };
  static constexpr int kRanks = 3;

  StuckJob(Start start, const Strings& arguments, const std::string& trace_dir = "") {
    options_.environment = {{"TMPDIR", temporary_.path()}, {"FUNCOL_TRACE_DIR", trace_dir}};
    Strings command = {STUCK_RANK};
    command.insert(command.end(), arguments.begin(), arguments.end());
    if (start == Start::kByFuncolRun) {
      command.insert(command.begin(), {FUNCOL_COMMAND, "run", "-n", "3", "--grace", "100ms", "--"});
      processes_.push_back(std::make_unique<Subprocess>(command, options_));
      return;
    }
    const std::string port = unused_port();
    for (int rank = 0; rank < kRanks; ++rank) {
      ProcessOptions own = options_;
      own.environment.insert(own.environment.end(), {{"RANK", std::to_string(rank)},
                                                     {"WORLD_SIZE", "3"},
                                                     {"MASTER_ADDR", "127.0.0.1"},
                                                     {"MASTER_PORT", port}});
      processes_.push_back(std::make_unique<Subprocess>(command, own));
    }
  }

  Subprocess& launcher() const { return *processes_.front(); }
  Subprocess& process(int rank) const { return *processes_[rank % processes_.size()]; }

  // Waits until the rank is ready.
  pid_t pid_of(int rank) const {
    const std::string mark = detail::text("ready ", rank, ' ');
    REQUIRE(process(rank).wait_for_output(mark));
    const std::string out = process(rank).out();
    return std::stoi(out.substr(out.find(mark) + mark.size()));
  }
  void wait_until_ready() const {
    for (int rank = 0; rank < kRanks; ++rank) pid_of(rank);
  }

  const TemporaryDirectory& temporary() const { return temporary_; }
  bool left_files() const { return !std::filesystem::is_empty(temporary_.path()); }

  ProcessResult trace(Strings arguments) const {
    arguments.insert(arguments.begin(), {FUNCOL_COMMAND, "trace"});
    return run_process(arguments, options_);
  }
  tools::Field verdict(Strings arguments, const std::string& finding,
                       const std::vector<int>& culprits) const {
    arguments.emplace_back("--json");
    const ProcessResult result = trace(arguments);
    INFO(result);
    REQUIRE(result.exit_status == (finding == "none" ? 0 : 1));
    tools::Field found = tools::Field::parse(result.out);
    CHECK(found["finding"].string() == finding);
    CHECK(found["culprits"].integers() == culprits);
    return found;
  }

 private:
  TemporaryDirectory temporary_;
  ProcessOptions options_;
  std::vector<std::unique_ptr<Subprocess>> processes_;
};

}  // namespace funcol::test
