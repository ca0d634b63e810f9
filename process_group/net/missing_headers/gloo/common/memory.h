// Debian 12's Gloo lacks this header, which its tcp/pair.h includes. The layout of a pair needs
// only the size of the second class, and funcol uses neither.
#pragma once

#include <memory>

namespace gloo {

template <class T>
class NonOwningPtr;

template <class T>
class WeakNonOwningPtr {
  std::weak_ptr<T> pointer_;
};

}  // namespace gloo
