#include "interpreter.h"

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

namespace funcol::python {
namespace {

namespace py = pybind11;

// Guarded by the GIL, and never destroyed, since a SourceLocation's file must outlast the process.
struct SourceFiles {
  // Null for a library's file.
  const char* name_of(PyObject* file) {
    if (const auto known = by_object.find(file); known != by_object.end()) return known->second;
    const char* name = nullptr;
    if (!is_library(file)) {
      const auto bytes = py::reinterpret_steal<py::bytes>(PyUnicode_EncodeFSDefault(file));
      if (!bytes) throw py::error_already_set();
      name = names.insert(bytes).first->c_str();
    }
    // The reference keeps the address from being used for another name.
    return by_object[Py_NewRef(file)] = name;
  }

  std::function<bool(PyObject*)> is_library;
  std::unordered_map<PyObject*, const char*> by_object;
  std::set<std::string> names;
};

SourceFiles& source_files() {
  static auto& files = *new SourceFiles;
  return files;
}

bool is_python_thread() {
  return Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr;
}

template <class Object>
py::object owned(Object* object) {
  return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(object));
}

// Relaxed: it orders nothing.
std::atomic<int> interrupt_count{0};
// Set before the handler that calls it.
void (*pythons_handler)(int) = nullptr;

}  // namespace

SourceLocation caller() {
  constexpr SourceLocation kUnknown = SourceLocation::current("<within PyTorch>", 0);
  if (!is_python_thread()) return kUnknown;
  const py::gil_scoped_acquire gil;
  for (py::object held = owned(PyThreadState_GetFrame(PyThreadState_Get())); held;) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const py::object code = owned(PyFrame_GetCode(frame));
    const char* file =
        source_files().name_of(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename);
    if (file != nullptr)
      return SourceLocation::current(file, std::max(PyFrame_GetLineNumber(frame), 0));
    held = owned(PyFrame_GetBack(frame));
  }
  return kUnknown;
}

void set_library_files(std::function<bool(PyObject*)> is_library) {
  source_files().is_library = std::move(is_library);
}

WithoutGil::WithoutGil() {
  if (is_python_thread() && PyGILState_Check() != 0) state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  if (state_ != nullptr) PyEval_RestoreThread(state_);
}

void handle_signals() {
  // Python runs handlers only on the main thread, so no other thread need take the GIL.
  if (gettid() != getpid() || !is_python_thread()) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

int interrupts() { return interrupt_count.load(std::memory_order_relaxed); }

void count_interrupts() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const bool is_plain_function = (action.sa_flags & SA_SIGINFO) == 0 &&
                                 action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  if (!is_plain_function || pythons_handler != nullptr) return;
  pythons_handler = action.sa_handler;
  action.sa_handler = [](int signal) {
    interrupt_count.fetch_add(1, std::memory_order_relaxed);
    pythons_handler(signal);
  };
  sigaction(SIGINT, &action, nullptr);
}

bool is_handling_exception() {
  if (!is_python_thread()) return false;
  const py::gil_scoped_acquire gil;
  py::object type;
  py::object value;
  py::object traceback;
  PyErr_GetExcInfo(&type.ptr(), &value.ptr(), &traceback.ptr());
  // A program that ends with sys.exit(0) has not failed.
  if (!value || value.is_none()) return false;
  return PyErr_GivenExceptionMatches(type.ptr(), PyExc_SystemExit) == 0 ||
         py::bool_(value.attr("code"));
}

bool is_ending_by_interrupt() {
  if (!is_python_thread()) return false;
  const py::gil_scoped_acquire gil;
  const py::module_ sys = py::module_::import("sys");
  const py::object handled = py::tuple(sys.attr("exc_info")())[0];
  const py::object uncaught = py::getattr(sys, "last_type", py::none());
  return handled.is(py::handle(PyExc_KeyboardInterrupt)) ||
         uncaught.is(py::handle(PyExc_KeyboardInterrupt));
}

}  // namespace funcol::python
