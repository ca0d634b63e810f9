#include "cases/job/interruption.h"

#include <atomic>
#include <csignal>

namespace funcol::tools {
namespace {

std::atomic<int> noted_signal = 0;

}  // namespace

void catch_interruptions() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { noted_signal = signal; };
  action.sa_flags = SA_RESETHAND;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

int interruption() { return noted_signal; }

}  // namespace funcol::tools
