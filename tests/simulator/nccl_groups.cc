// Groups, and how their steps are waited for in blocking and non-blocking mode.
#include <thread>
#include <utility>

#include "communicator.h"

namespace funcol::simulator {

// The steps of one outermost group.
struct Job {
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() {
    for (const int device : launching) device_at(device).launching = false;
  }

  std::vector<Step> steps;
  std::vector<int> launching;
  uint64_t polls_left = random_below(4);
};

namespace {

using OpenGroups = std::map<uint64_t, Group>;

bool is_interruptible(const Step& step) { return step.type != Step::Type::kEnd; }

bool has_step(const std::vector<Step>& steps, Step::Type type) {
  return std::ranges::count(steps, type, &Step::type) > 0;
}

bool is_interrupted(const Job& job) {
  return std::ranges::any_of(job.steps, [](const Step& step) {
    return is_interruptible(step) && step.communicator->aborted;
  });
}

bool is_ready(const Job& job) {
  const bool interrupted = is_interrupted(job);
  return std::ranges::all_of(job.steps, [&](const Step& step) {
    return (interrupted && is_interruptible(step)) || step.ready();
  });
}

// Code that calls into CUDA for NCCL fails with CUDA's results.
ncclResult_t as_nccl_result(const Refusal& refusal) {
  return refusal.result < ncclNumResults ? static_cast<ncclResult_t>(refusal.result)
                                         : ncclUnhandledCudaError;
}

ncclResult_t finish(const Job& job) {
  const bool interrupted = is_interrupted(job);
  ncclResult_t result = interrupted ? ncclInternalError : ncclSuccess;
  for (const Step& step : job.steps) {
    try {
      (interrupted && is_interruptible(step) ? step.give_up : step.finish)();
    } catch (const Refusal& refusal) {
      result = as_nccl_result(refusal);
    }
  }
  return result;
}

void keep_error(Communicator& communicator, ncclResult_t result) {
  if (!communicator.blocking && communicator.error == ncclSuccess) communicator.error = result;
}

void detach(const Job& job, ncclResult_t result) {
  for (const Step& step : job.steps) {
    step.communicator->job = nullptr;
    keep_error(*step.communicator, result);
  }
}

void begin_launches(Job& job) {
  for (const Step& step : job.steps) {
    const int device = step.communicator->device;
    if (step.type != Step::Type::kLaunch || std::ranges::count(job.launching, device) > 0) continue;
    if (device_at(device).launching) {
      refuse(Rule::kThreads, text("another launch on device ", device, " is under way"));
    }
    device_at(device).launching = true;
    ++device_at(device).counters.nccl_groups;
    job.launching.push_back(device);
  }
}

// A real call takes time. Without a pause, the mutex would hide threads that overlap in one.
void let_other_threads_in() {
  const bool yields = random_below(64) == 0;
  machine().mutex.unlock();
  if (yields) std::this_thread::yield();
  machine().mutex.lock();
}

ncclResult_t run_blocking(const Job& job) {
  const int ends = has_step(job.steps, Step::Type::kEnd) ? 1 : 0;
  machine().teardowns += ends;
  let_other_threads_in();
  block(
      job.steps.front().communicator->device, [&] { return is_ready(job); },
      [&](Awaited& awaited) {
        for (const Step& step : job.steps) {
          if (!step.ready()) step.list_awaited(awaited);
        }
      });
  machine().teardowns -= ends;
  return finish(job);
}

ncclResult_t run(std::vector<Step> steps) {
  if (steps.empty()) return ncclSuccess;
  const auto job = std::make_shared<Job>();
  job->steps = std::move(steps);
  begin_launches(*job);
  note_change();
  const bool blocking = std::ranges::any_of(job->steps, [](const Step& step) {
    return step.communicator->blocking || step.type == Step::Type::kEnd;
  });
  if (blocking) return run_blocking(*job);
  for (const Step& step : job->steps) step.communicator->job = job;
  let_other_threads_in();
  return ncclInProgress;
}

void add_launches(Group& group) {
  if (group.calls.empty()) return;
  if (has_step(group.steps, Step::Type::kConnect)) {
    refuse(Rule::kGroups, "init or split shares a group with communication");
  }
  for (Step& step : launch_steps(group.calls)) group.steps.push_back(std::move(step));
}

ncclResult_t result_of(const std::function<void()>& body) {
  try {
    body();
    return ncclSuccess;
  } catch (const Refusal& refusal) {
    return as_nccl_result(refusal);
  }
}

void release_claims(const Group& group) {
  for (const CommunicatorPtr& communicator : group.claimed) communicator->user = 0;
}

ncclResult_t end_group() {
  if (--this_group().depth > 0) return ncclSuccess;
  Group group = std::move(this_group());
  forever<OpenGroups>().erase(this_thread().id);
  for (ncclComm_t handle : group.aborted) free_aborted(handle);
  if (group.error == ncclSuccess) group.error = result_of([&] { add_launches(group); });
  // One bad call drops the group. Aborts have taken effect already, so they stay.
  if (group.error != ncclSuccess) std::erase_if(group.steps, is_interruptible);
  ncclResult_t result = ncclSuccess;
  const ncclResult_t refused = result_of([&] { result = run(group.steps); });
  if (group.error == ncclSuccess) group.error = refused;
  for (const CommunicatorPtr& communicator : group.claimed) keep_error(*communicator, group.error);
  release_claims(group);
  return group.error != ncclSuccess ? group.error : result;
}

ncclResult_t end_group_after(const std::function<void()>& body) {
  const ncclResult_t result = result_of(body);
  if (this_group().error == ncclSuccess) this_group().error = result;
  const ncclResult_t ending = end_group();
  return result != ncclSuccess ? result : ending;
}

}  // namespace

Group& this_group() { return forever<OpenGroups>()[this_thread().id]; }

int group_depth() {
  const auto group = forever<OpenGroups>().find(this_thread().id);
  return group == forever<OpenGroups>().end() ? 0 : group->second.depth;
}

void discard_open_groups() {
  for (const auto& entry : std::exchange(forever<OpenGroups>(), {})) {
    // An exit need not wait for aborted communicators to be freed.
    if (machine().exiting && !entry.second.aborted.empty()) continue;
    violation(Rule::kGroups, "a thread never ended its group");
    release_claims(entry.second);
  }
}

void claim(const CommunicatorPtr& communicator) {
  if (communicator->user == this_thread().id) return;
  if (communicator->user != 0) refuse(Rule::kThreads, "another thread is using the communicator");
  communicator->user = this_thread().id;
  this_group().claimed.push_back(communicator);
}

ncclResult_t grouped_call(const char* name, const std::function<void()>& body) {
  return static_cast<ncclResult_t>(enter(name, [&] {
    ++this_group().depth;
    return end_group_after(body);
  }));
}

void poll_job(Communicator& communicator) {
  const std::shared_ptr<Job> job = communicator.job;
  if (!job) return;
  if (job->polls_left > 0) {
    --job->polls_left;
  } else if (is_ready(*job)) {
    detach(*job, finish(*job));
  } else {
    hurry();
  }
}

void cancel_job(Communicator& communicator) {
  if (const std::shared_ptr<Job> job = communicator.job) detach(*job, finish(*job));
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

ncclResult_t ncclGroupStart() {
  return static_cast<ncclResult_t>(enter(__func__, [] {
    inject_failure(this_thread().device);
    ++this_group().depth;
  }));
}

ncclResult_t ncclGroupEnd() {
  return static_cast<ncclResult_t>(enter(__func__, [] {
    if (group_depth() == 0) refuse(Rule::kGroups, "no group is open");
    const std::vector<CommunicatorPtr>& used = this_group().claimed;
    const int device = used.empty() ? this_thread().device : used.front()->device;
    return end_group_after([&] { inject_failure(device); });
  }));
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace funcol::simulator
