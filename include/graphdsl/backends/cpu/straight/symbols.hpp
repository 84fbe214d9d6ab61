#pragma once

#include <graphdsl/backends/cpu/straight/code.hpp>

// Lets the kernels of small systems write straight-line code.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::straight {

/// A register, with the vocabulary of a vector. Using it writes code.
struct Symbol {
  Writer* writer;
  DType lane;
  int id;

  constexpr Symbol operator-() const { return with(Op::neg, lane, 0); }
  constexpr Symbol operator+(const Symbol& b) const { return with(Op::add, lane, b.id); }
  constexpr Symbol operator*(const Symbol& b) const { return with(Op::mul, lane, b.id); }
  constexpr Symbol operator/(const Symbol& b) const { return with(Op::div, lane, b.id); }
  constexpr Symbol operator<(const Symbol& b) const { return with(Op::less, DType::boolean, b.id); }
  [[nodiscard]] constexpr Symbol equals(const Symbol& b) const {
    return with(Op::equal, DType::boolean, b.id);
  }

  friend constexpr Symbol sqrt(const Symbol& x) { return x.with(Op::sqrt, x.lane, 0); }
  friend constexpr Symbol select(const Symbol& holds, const Symbol& a, const Symbol& b) {
    return holds.with(Op::where, a.lane, a.id, b.id);
  }
  friend constexpr Symbol greater_of(const Symbol& a, const Symbol& b) {
    return select(b < a, a, b);
  }
  friend constexpr Symbol fma(const Symbol& a, const Symbol& b, const Symbol& c) {
    return {a.writer, a.lane, a.writer->add_product(a.id, b.id, c.id)};
  }

 private:
  [[nodiscard]] constexpr Symbol with(Op op, DType result, int b, int c = 0) const {
    return {writer, lane, writer->apply(op, lane, result, id, b, c)};
  }
};

struct MatrixInRegisters {
  Writer* writer;
  DType dtype;
  int* registers;
  Index rows;
  Index columns;

  constexpr Symbol operator()(Index i, Index j) const {
    return {writer, dtype, registers[i * columns + j]};
  }
  constexpr void set(Index i, Index j, const Symbol& value) const {
    registers[i * columns + j] = value.id;
  }
  template <class Number>
  [[nodiscard]] constexpr Symbol number(const Number& value) const {
    return {writer, dtype, writer->constant({static_cast<f64>(value), 0})};
  }
};

}  // namespace graphdsl::cpu::detail::straight
GRAPHDSL_IEEE_END
