#pragma once

#include <graphdsl/core/shape.hpp>

// Throwing at little cost in compilation: the caller only lists the parts of its message.
namespace graphdsl::detail {

/// Refers to anything that a Text can take.
class Phrase {
 public:
  Phrase(const char* words) : value_{words}, write_{&write_words} {}
  template <class T>
    requires(!std::is_array_v<T>)
  Phrase(const T& value) : value_{&value}, write_{&write<T>} {}

  void write_to(Text& text) const { write_(text, value_); }

 private:
  static void write_words(Text& text, const void* words) {
    text << static_cast<const char*>(words);
  }
  template <class T>
  GRAPHDSL_COLD static void write(Text& text, const void* value) {
    text << *static_cast<const T*>(value);
  }

  const void* value_;
  void (*write_)(Text& text, const void* value);
};

using Phrases = std::initializer_list<Phrase>;

template <class Kind>
[[noreturn]] GRAPHDSL_COLD void throw_error(Phrases first, Phrases rest = {}) {
  Text text;
  for (const Phrase& phrase : first) phrase.write_to(text);
  for (const Phrase& phrase : rest) phrase.write_to(text);
  raise<Kind>(text);
}

}  // namespace graphdsl::detail
