#pragma once

#include <graphdsl/runtime/session.hpp>
#include <support/backends.hpp>

namespace graphdsl::testing {

/// Adds the executor that `Make`, a lambda with no captures, gives.
template <class Make>
bool register_backend(const char* name, Make) {
  backends().push_back(
      {name,
       [](const Built& program, const SessionOptions& options) -> AnySession {
         return Session{program, Make{}(), options};
       },
       [](DType dtype) { return executor_traits<decltype(Make{}())>::supports(dtype); }});
  return true;
}

}  // namespace graphdsl::testing
