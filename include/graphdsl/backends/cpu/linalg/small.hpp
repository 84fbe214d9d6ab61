#pragma once

#include <graphdsl/backends/cpu/vectors/lanes.hpp>

// Small systems. The steps do not depend on the values, as rows are exchanged by selection. So a
// value can be a vector with one matrix in each lane, or a register of straight-line code.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

constexpr bool has_system_kernel(Op op) {
  return op == Op::cholesky || op == Op::solve_triangular || op == Op::lu || op == Op::lu_solve;
}

/// The sizes of a system, [side, side] and [side, columns], and how its matrix is read.
struct SystemForm {
  Index side;
  Index columns;
  ir::Triangle triangle;
};

constexpr SystemForm system_form(const ir::Program& program, ir::NodeId id) {
  const Op op = program[id].op;
  const Shape& given = program.shape(program.operand(id, program.operands(id).count - 1));
  SystemForm form{given[-2], given[-1], {}};
  if (op == Op::solve_triangular) form.triangle = program.attributes<ir::Triangle>(id);
  if (op == Op::lu_solve)
    form.triangle.transposed = program.attributes<ir::Transposed>(id).transposed;
  return form;
}

/// How many matrices are interleaved: element e of matrix m is at `e * group_size + m`.
inline constexpr Index group_size = 16;

/// As many matrices as a V has lanes, whose elements are `spacing` apart.
template <class V, Index spacing>
struct MatricesInMemory {
  using T = typename V::Lane;
  static constexpr DType dtype = dtype_of<T>;

  T* data;
  Index rows;
  Index columns;

  GRAPHDSL_INLINE V operator()(Index i, Index j) const {
    return V::load(data + (i * columns + j) * spacing);
  }
  GRAPHDSL_INLINE void set(Index i, Index j, const V& value) const {
    value.store(data + (i * columns + j) * spacing);
  }
  template <class Number>
  GRAPHDSL_INLINE static V number(const Number& value) {
    return V::splat(static_cast<T>(value));
  }
};

/// Exchanges row `k` of each matrix with its `chosen` one, which is not above it.
template <class Matrices, class V>
GRAPHDSL_INLINE constexpr void exchange_rows(const Matrices& x, Index k, const V& chosen) {
  for (Index i = k + 1; i < x.rows; ++i) {
    const auto is_chosen = chosen.equals(x.number(i));
    for (Index j = 0; j < x.columns; ++j) {
      const V upper = x(k, j);
      const V lower = x(i, j);
      x.set(k, j, select(is_chosen, lower, upper));
      x.set(i, j, select(is_chosen, upper, lower));
    }
  }
}

/// `soundness` is 1, or a NaN for a matrix that is to become NaN.
template <class Matrices, class V>
GRAPHDSL_INLINE constexpr void spoil(const Matrices& x, const V& soundness) {
  for (Index e = 0; e < x.rows * x.columns; ++e) x.set(0, e, x(0, e) * soundness);
}

/// Replaces the right-hand sides `x` with the solutions for a triangle of `a`.
template <class Matrices>
GRAPHDSL_INLINE constexpr void substitute_small(const Matrices& a, const Matrices& x,
                                                const ir::Triangle& triangle) {
  const bool backwards = triangle.upper != triangle.transposed;
  const Index down = triangle.transposed != 0 ? 1 : x.rows;
  const Index across = triangle.transposed != 0 ? x.rows : 1;
  auto soundness = x.number(1);
  for (Index step = 0; step < x.rows; ++step) {
    const Index i = backwards ? x.rows - 1 - step : step;
    const Index first = backwards ? i + 1 : 0;
    const auto pivot = a(i, i);
    soundness = select(pivot.equals(x.number(0)), x.number(not_a_number<f64>), soundness);
    for (Index j = 0; j < x.columns; ++j) {
      auto rest = x(i, j);
      for (Index k = first; k < first + step; ++k)
        rest = fma(-a(0, i * down + k * across), x(k, j), rest);
      if (triangle.unit == 0) rest = rest / pivot;
      x.set(i, j, rest);
    }
  }
  if (triangle.unit == 0) spoil(x, soundness);
}

template <class V>
GRAPHDSL_INLINE constexpr V magnitude_of(const V& x) {
  return greater_of(-x, x);
}

// Each of these turns `x` into its op's result. Only the solvers have a matrix `a` besides.

struct SmallCholesky {
  template <class Matrices>
  GRAPHDSL_INLINE static constexpr void run(const Matrices&, const Matrices& x,
                                            const ir::Triangle&) {
    const auto least = x.number(ops::rules::Cholesky::least_pivot(x.dtype));
    auto soundness = x.number(1);
    for (Index j = 0; j < x.rows; ++j) {
      auto pivot = x(j, j);
      const auto noise = pivot * least;
      for (Index k = 0; k < j; ++k) pivot = fma(-x(j, k), x(j, k), pivot);
      const auto root = sqrt(pivot);
      soundness = select(noise < root * root, soundness, x.number(not_a_number<f64>));
      x.set(j, j, root);
      for (Index i = j + 1; i < x.rows; ++i) {
        auto rest = x(i, j);
        for (Index k = 0; k < j; ++k) rest = fma(-x(i, k), x(j, k), rest);
        x.set(i, j, rest / root);
        x.set(j, i, x.number(0));
      }
    }
    spoil(x, soundness);
  }
};

struct SmallLu {
  template <class Matrices>
  GRAPHDSL_INLINE static constexpr void run(const Matrices&, const Matrices& x,
                                            const ir::Triangle&) {
    const auto zero = x.number(0);
    const auto least = x.number(ops::rules::Lu::least_pivot(x.dtype));
    for (Index k = 0; k < x.rows; ++k) {
      auto largest = magnitude_of(x(k, k));
      auto chosen = x.number(k);
      for (Index i = k + 1; i < x.rows; ++i) {
        const auto size = magnitude_of(x(i, k));
        chosen = select(largest < size, x.number(i), chosen);
        largest = greater_of(size, largest);
      }
      x.set(x.rows, k, chosen);
      exchange_rows(x, k, chosen);
      const auto pivot = x(k, k);
      const auto divisor = select(pivot.equals(zero), x.number(1), pivot);
      for (Index i = k + 1; i < x.rows; ++i) {
        const auto multiple = x(i, k) / divisor;
        x.set(i, k, multiple);
        for (Index j = k + 1; j < x.rows; ++j) x.set(i, j, fma(-multiple, x(k, j), x(i, j)));
      }
      auto taken = zero;
      for (Index j = 0; j < k; ++j) taken = taken + magnitude_of(x(k, j) * x(j, k));
      x.set(k, k, select(largest < taken * least, zero, pivot));
    }
  }
};

struct SmallSolveTriangular {
  template <class Matrices>
  GRAPHDSL_INLINE static constexpr void run(const Matrices& a, const Matrices& x,
                                            const ir::Triangle& triangle) {
    substitute_small(a, x, triangle);
  }
};

struct SmallLuSolve {
  template <class Matrices>
  GRAPHDSL_INLINE static constexpr void run(const Matrices& a, const Matrices& x,
                                            const ir::Triangle& triangle) {
    const i64 transposed = triangle.transposed;
    for (Index k = 0; transposed == 0 && k < x.rows; ++k) exchange_rows(x, k, a(x.rows, k));
    for (const i64 upper : {transposed, 1 - transposed})
      substitute_small(a, x, {upper, transposed, 1 - upper});
    for (Index k = x.rows - 1; transposed != 0 && k >= 0; --k) exchange_rows(x, k, a(x.rows, k));
  }
};

template <Op op>
using SmallSystem = std::conditional_t<
    op == Op::cholesky, SmallCholesky,
    std::conditional_t<op == Op::lu, SmallLu,
                       std::conditional_t<op == Op::lu_solve, SmallLuSolve, SmallSolveTriangular>>>;

/// Runs `Small` on the first `count` matrices of a group.
template <class Small>
struct EachOfGroup {
  template <class Tag, class T>
  GRAPHDSL_INLINE static void run(T* a, T* x, Index count, const SystemForm* shared) {
    using Interleaved = MatricesInMemory<Vec<T, Tag>, group_size>;
    const SystemForm form = *shared;
    for (Index first = 0; first < count; first += Vec<T, Tag>::lanes) {
      Small::run(Interleaved{a + first, form.side, form.side},
                 Interleaved{x + first, form.side, form.columns}, form.triangle);
    }
  }
};

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
