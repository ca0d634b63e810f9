// The module funcol._C.
#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend.h"
#include "waiting.h"
#include "world.h"

// As torch declares it, in a header that takes far longer to compile.
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace funcol::python {
namespace {

using std::chrono::milliseconds;

std::shared_ptr<TorchGroup> make_world(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                                       milliseconds timeout, std::string note) {
  return TorchGroup::make(start_world(std::move(store), rank, size, absl::FromChrono(timeout)),
                          std::move(note));
}

void define(pybind11::module_& module) {
  namespace py = pybind11;
  py::class_<TorchGroup, std::shared_ptr<TorchGroup>>(module, "Group")
      .def(py::init(&make_world))
      .def_property_readonly("is_open",
                             [](TorchGroup& group) { return group.find_ranks().has_value(); })
      .def("subgroup",
           [](TorchGroup& group, const std::string& name, const std::vector<int>& ranks,
              milliseconds timeout) {
             return group.subgroup(name, ranks, absl::FromChrono(timeout));
           })
      .def("as_backend", [](std::shared_ptr<TorchGroup> group) {
        return c10::intrusive_ptr<c10d::Backend>(
            c10::make_intrusive<TorchBackend>(std::move(group)));
      });
  module.def("close_all", &TorchGroup::close_all);
  module.def("count_interrupts", &count_interrupts);
  module.def("set_library_files", [](py::function is_library) {
    set_library_files([function = is_library.release()](PyObject* file) {
      return function(py::handle(file)).cast<bool>();
    });
  });
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const c10::DistBackendError& error) {
      py::set_error(py::module_::import("torch.distributed").attr("DistBackendError"),
                    error.what_without_backtrace());
    }
  });
}

}  // namespace
}  // namespace funcol::python

PYBIND11_MODULE(_C, module) { funcol::python::define(module); }
