#pragma once

#include <dlfcn.h>

#include <string>

#include "base/status.h"
#include "base/variable.h"

namespace funcol::detail::nccl {

// An NVIDIA library, whose path the environment variable `setting` can override. Never unloaded,
// since NVIDIA's libraries start threads and register exit handlers.
class Library {
 public:
  Library(const char* setting, const std::string& usual_name) : name_(variable(setting)) {
    if (name_.empty()) name_ = usual_name;
    handle_ = dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) error_ = dlerror();
  }

  template <class Function>
  void find(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(handle_, symbol));
  }
  template <class Function>
  void require(Function& function, const char* symbol) {
    find(function, symbol);
    if (function == nullptr && error_.empty()) error_ = text(name_, " has no ", symbol);
  }

  const std::string& error() const { return error_; }

 private:
  std::string name_;
  void* handle_;
  std::string error_;
};

}  // namespace funcol::detail::nccl
