#include "runtime/callback_scope.h"

#include <memory>
#include <utility>

namespace funcol::detail {
namespace {

struct TaskQueue {
  void push(CallbackScope::Task* task) {
    task->next = nullptr;
    if (first == nullptr) {
      first = task;
    } else {
      last->next = task;
    }
    last = task;
  }

  void run_all() {
    while (first != nullptr) {
      const std::unique_ptr<CallbackScope::Task> task(first);
      first = static_cast<CallbackScope::Task*>(task->next);
      task->run();
    }
  }

  CallbackScope::Task* first = nullptr;
  CallbackScope::Task* last = nullptr;
};

constinit thread_local TaskQueue tasks_inside;
constinit thread_local TaskQueue tasks_after;

}  // namespace

CallbackScope::~CallbackScope() {
  if (depth_ == 1) tasks_inside.run_all();
  if (--depth_ == 0) tasks_after.run_all();
}

void CallbackScope::run_inside(Task* task) { tasks_inside.push(task); }

void CallbackScope::run_after(UniqueFunction<void()> task) {
  tasks_after.push(new Task{std::move(task), nullptr});
}

}  // namespace funcol::detail
