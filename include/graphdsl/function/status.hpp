#pragma once

#include <graphdsl/core/refusal.hpp>
#include <graphdsl/ir/freeze.hpp>

namespace graphdsl {

/// How a call on a `Function` went. It is true if all went well.
class Status {
 public:
  constexpr Status() = default;
  /// A failure. The text must outlive the status.
  constexpr explicit Status(const char* message) : message_{message} {}

  constexpr explicit operator bool() const { return *message_ == '\0'; }
  /// What went wrong, or "". The text is a constant of the program.
  [[nodiscard]] constexpr const char* message() const { return message_; }

 private:
  const char* message_ = "";
};

namespace detail {

template <auto Describe, auto... Arguments>
inline constexpr ir::Verdict described{Describe(Arguments...)};

/// The Text that `Describe(Arguments...)` gives, as a constant.
template <auto Describe, auto... Arguments>
inline constexpr auto sentence =
    says<described<Describe, Arguments...>.length + 1>(described<Describe, Arguments...>.reason);

template <auto Describe, auto... Arguments>
inline constexpr Status failure{sentence<Describe, Arguments...>.text};

}  // namespace detail

}  // namespace graphdsl
