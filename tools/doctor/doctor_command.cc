#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <memory>

#include "backends.h"
#include "base/status.h"
#include "base/variable.h"
#include "common/command.h"
#include "common/json.h"
#include "common/output.h"
#include "common/platform.h"
#include "doctor/checks.h"

namespace funcol::tools {
namespace {

struct DoctorOptions {
  std::string backend;
  bool json = false;
};

const char* status_name(Finding::Status status) {
  constexpr const char* kNames[] = {"ok", "note", "problem"};
  return kNames[static_cast<int>(status)];
}

absl::StatusOr<int> required_gpus() {
  const std::string value = detail::variable("FUNCOL_REQUIRE_GPUS");
  int count = 0;
  if (!value.empty() && (!absl::SimpleAtoi(value, &count) || count < 0)) {
    return detail::invalid("FUNCOL_REQUIRE_GPUS=\"", printable(value),
                           "\" is not a number of GPUs");
  }
  return count;
}

Finding too_few_gpus(int found, int required) {
  return {
      "gpus", Finding::Status::kProblem,
      detail::text("found ", found, ", but FUNCOL_REQUIRE_GPUS asks for ", required, " real ones"),
      "Check CUDA_VISIBLE_DEVICES, FUNCOL_CUDA_LIBRARY, and what the scheduler gave this job."};
}

void print_text(const std::vector<Finding>& findings, int64_t problems) {
  const auto print = [](const char* status, const std::string& subject, const std::string& words) {
    std::cout << absl::StrFormat("%-9s%-15s%s\n", status, subject, words);
  };
  for (const Finding& finding : findings) {
    print(status_name(finding.status), finding.subject, printable(finding.found));
    if (!finding.advice.empty()) print("", "", finding.advice);
  }
  std::cout << counted(problems, "problem") << std::endl;
}

void print_json(const std::vector<Finding>& findings, int64_t problems, int gpu_count) {
  std::vector<Json> entries;
  for (const Finding& finding : findings) {
    entries.push_back(Json::object({{"subject", finding.subject},
                                    {"status", status_name(finding.status)},
                                    {"found", finding.found}}));
    if (!finding.advice.empty()) entries.back().set("advice", finding.advice);
  }
  Json report = Json::object().set("gpu_count", gpu_count).set("problems", problems);
  std::cout << report.set("findings", entries).text() << std::endl;
}

int doctor(const DoctorOptions& options) {
  const absl::StatusOr<int> required = required_gpus();
  if (!required.ok()) return complain(required.status(), kExitBadUsage);
  const std::string backend = chosen_backend(options.backend);
  const bool needs_gpu = *required > 0 || backend == "nccl";
  auto [gpu_count, findings] =
      survey_gpus(needs_gpu ? Finding::Status::kProblem : Finding::Status::kNote);
  if (gpu_count < *required) findings.push_back(too_few_gpus(gpu_count, *required));
  findings.push_back(check_shared_memory());
  findings.push_back(check_cgroup());
  findings.push_back(check_launcher());
  for (Finding& route : check_routes(backend)) findings.push_back(std::move(route));
  const int64_t problems =
      std::ranges::count(findings, Finding::Status::kProblem, &Finding::status);
  if (options.json) {
    print_json(findings, problems, gpu_count);
  } else {
    print_text(findings, problems);
  }
  return problems == 0 ? kExitGood : kExitCheckFailed;
}

}  // namespace

Command add_doctor_command(CLI::App& app) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App* parser = app.add_subcommand("doctor", "Check that this machine can run funcol.");
  parser
      ->add_option("--backend", options->backend,
                   "The backend that must work (default: FUNCOL_BACKEND, or auto)")
      ->check(CLI::IsMember(detail::backend_names()))
      ->type_name("NAME");
  parser->add_flag("--json", options->json, "Print one JSON object in place of the text");
  parser->footer(
      R"(It reports the driver, GPUs, NCCL, shared memory, libfabric, cgroup limits and launcher variables.
Under a launcher it joins the job, and shows the hosts and the routes between them.
A missing GPU or NCCL is a problem only for the nccl backend, or with FUNCOL_REQUIRE_GPUS=N.

Examples:
  funcol doctor --backend nccl
  funcol run -n 2 --label -- funcol doctor

Exit status: 0 no problem, 1 a problem, 2 bad usage.)");
  return {parser, [options] { return doctor(*options); }};
}

}  // namespace funcol::tools
