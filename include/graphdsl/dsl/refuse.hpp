#pragma once

#include <graphdsl/ir/freeze.hpp>
#include <utility>

// Prints a computed message as one compile error. C++20's static_assert cannot format text, but
// compilers do print template arguments, and strings in them whole if they are short.
namespace graphdsl {

/// Not for users. It is outside `detail` because its name is printed before each piece of a
/// message.
template <int Size>
struct Says {
  char text[Size];
};

namespace detail {

/// Where the piece of the reason that starts at `first` ends. Words and shapes stay whole.
constexpr int piece_end(const ir::Verdict& verdict, int first) {
  constexpr int longest = 31;
  if (verdict.length - first <= longest) return verdict.length;
  int end = first + longest, depth = 0;
  for (int at = first; at < first + longest; ++at) {
    const char c = verdict.reason[at];
    depth += c == '[' ? 1 : c == ']' ? -1 : 0;
    if (c == ' ' && depth <= 0) end = at + 1;
  }
  return end;
}

constexpr int piece_start(const ir::Verdict& verdict, std::size_t piece) {
  int start = 0;
  for (; piece > 0; --piece) start = piece_end(verdict, start);
  return start;
}

constexpr std::size_t piece_count(const ir::Verdict& verdict) {
  std::size_t count = 0;
  while (piece_start(verdict, count) < verdict.length) ++count;
  return count;
}

/// `Size` is a parameter so that Clang prints its value, and not the expression that gave it.
template <int Size>
constexpr Says<Size> says(const char* text) {
  Says<Size> made{};
  for (int i = 0; i + 1 < Size; ++i) made.text[i] = text[i];
  made.text[Size - 1] = '\0';
  return made;
}

template <class Judged, std::size_t Piece>
constexpr auto piece() {
  constexpr int first = piece_start(Judged::verdict, Piece);
  return says<piece_end(Judged::verdict, first) - first + 1>(Judged::verdict.reason + first);
}

template <auto... Text>
inline constexpr bool accepted = sizeof...(Text) == 0;

template <auto... Text>
struct Because {};

/// A function, and one that returns `auto`: Clang then reports it at once, with the user's line,
/// and lets the caller go on. A failed class would spoil every expression that named it.
template <auto... Text>
constexpr auto refuse(Because<Text...>) {
  static_assert(accepted<Text...>, "graphdsl refused this; the quoted text says why");
}

template <class Judged, std::size_t... Pieces>
auto pieces(std::index_sequence<Pieces...>) -> Because<piece<Judged, Pieces>()...>;

/// `refuse(Reason<Judged>{})` reports `Judged::verdict`, unless it has been reported already.
template <class Judged>
using Reason = decltype(pieces<Judged>(std::make_index_sequence<piece_count(Judged::verdict)>{}));

}  // namespace detail
}  // namespace graphdsl
