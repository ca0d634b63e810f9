// What the backend needs from the Python interpreter. Any thread may call, with or without the GIL.
#pragma once

#include <Python.h>

#include <functional>

#include "funcol/process_group/source_location.h"

namespace funcol::python {

// The innermost frame of this thread that is the program's own.
SourceLocation caller();
// Comes first, with the GIL. `is_library` is asked once for each file's name, and has the GIL too.
void set_library_files(std::function<bool(PyObject* file)> is_library);

// Gives up the GIL while it lives, if this thread has it.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_ = nullptr;
};

// Runs the handlers of pending signals. Throws what a handler raises, such as KeyboardInterrupt.
void handle_signals();

// How many SIGINTs have come since `count_interrupts`. Python gets them too, but only its main
// thread can see them. The count stands still once the program sets a handler of its own.
int interrupts();
void count_interrupts();

// Whether this thread is in an `except` or a `finally` that an exception has led to.
bool is_handling_exception();
// Whether this thread is handling a KeyboardInterrupt, or one has ended the program.
bool is_ending_by_interrupt();

}  // namespace funcol::python
