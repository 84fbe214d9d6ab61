#pragma once

#include <graphdsl/core/cold.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace graphdsl {

/// The base of everything that graphdsl throws.
class Error : public std::runtime_error {
 public:
  GRAPHDSL_COLD explicit Error(std::string_view what) : std::runtime_error{std::string{what}} {}
};

/// A graph that cannot be built: shapes or dtypes that do not fit, a duplicate name, no gradient.
class GraphError : public Error {
 public:
  using Error::Error;
};

/// Host data that does not fit the program: a wrong name, shape or dtype, a label out of range.
class DataError : public Error {
 public:
  using Error::Error;
};

/// A program that an executor cannot run.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// Throws. Without exceptions, only a mistake in the use of the library gets here, and it traps.
template <class Kind>
[[noreturn]] GRAPHDSL_COLD void raise([[maybe_unused]] std::string_view what) {
#if defined(__cpp_exceptions)
  throw Kind{what};
#else
  __builtin_trap();
#endif
}

}  // namespace detail
}  // namespace graphdsl
