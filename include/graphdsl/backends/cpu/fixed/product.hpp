#pragma once

#include <graphdsl/backends/cpu/fixed/call.hpp>
#include <graphdsl/backends/cpu/ports.hpp>
#include <graphdsl/backends/cpu/vectors/fitting.hpp>

// Matrix products whose sizes are constants, on one thread.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::fixed {

/// c[m, n] = relu(a[m, k] b[k, n] + bias + addend). Strides are in elements; c is dense.
struct ProductForm {
  Index m, n, k;
  Index a_down, a_across, b_down, b_across;
  Index bias_across;
  bool has_bias, has_addend, relu;

  /// Dot products need no packing, but each ends in a sum across its vector.
  [[nodiscard]] constexpr bool goes_by_dots() const {
    if (!has_vectors || a_across != 1 || b_down != 1 || k < 4) return false;
    const Index by_dots = m * n * (pieces(k, 16) + 4);
    const Index by_tiles = (m + 8) * k * (n / 16 + n % 16 / 8 + n % 8 / 4 + n % 4);
    return by_dots < by_tiles;
  }
  /// Whether tiles read a transposed copy of a panel of b.
  [[nodiscard]] constexpr bool packs() const {
    return has_vectors && !goes_by_dots() && b_down == 1 && b_across != 1 && n > 1 && m > 1;
  }
};

constexpr ProductForm product_form(const ir::Program& program, const planning::Plan& plan,
                                   const planning::Step& step) {
  const PlannedPort a = planned_port(program, plan, step.first_port);
  const PlannedPort b = planned_port(program, plan, step.first_port + 1);
  const auto transposes = program.attributes<ir::Transposes>(step.node);
  const Shape& shape = program.shape(step.node);
  const int rows = shape.count - 2;
  const ProductForm form{shape[-2],
                         shape[-1],
                         a.shape[transposes.a != 0 ? -2 : -1],
                         a.layout.strides[rows + transposes.a],
                         a.layout.strides[rows + 1 - transposes.a],
                         b.layout.strides[rows + transposes.b],
                         b.layout.strides[rows + 1 - transposes.b],
                         1,
                         plan.schedule.ports[step.first_port + 2].node != 0,
                         plan.schedule.ports[step.first_port + 3].node != 0,
                         step.detail != 0};
  if (form.n != 1) return form;
  // A column is a row of the transposed product, and vectors run along rows.
  return {1,           form.m, form.k,        form.b_across,   form.b_down, form.a_across,
          form.a_down, 0,      form.has_bias, form.has_addend, form.relu};
}

/// One product. Equal forms share their code.
template <class T, ProductForm Form>
class Multiply {
  static constexpr ProductForm form = Form;
  static constexpr Index m = form.m;
  static constexpr Index n = form.n;
  static constexpr Index k = form.k;
  static constexpr Index widest_panel = 256 / sizeof(T);

  struct Operands {
    const T* a;
    const T* b;
    const T* bias;
    const T* addend;
    T* c;
    T* panel;
  };

 public:
  static constexpr Index workspace_bytes =
      form.packs() ? k * least(n, widest_panel) * Index{sizeof(T)} : 0;

  template <class Tag>
  GRAPHDSL_FLATTENED static void run(const T* a, const T* b, const T* bias, const T* addend, T* c,
                                     T* panel) {
    const Operands x{a, b, bias, addend, c, panel};
    if constexpr (form.goes_by_dots() && std::is_floating_point_v<T>) {
      dots_from<Tag, 0>(x);
    } else {
      panels_from<Tag, 0>(x);
    }
  }

 private:
  template <class Tag, class V>
  GRAPHDSL_INLINE static void finish(const Operands& x, Index row, Index column, const V& sum) {
    V y = sum;
    if constexpr (form.has_bias)
      y = y + read_lanes<V, form.bias_across>(x.bias + column * form.bias_across);
    if constexpr (form.has_addend) y = y + V::load(x.addend + row * n + column);
    if constexpr (form.relu) y = operate<Tag, Op::relu>(y, y, y);
    y.store(x.c + row * n + column);
  }

  template <class Tag, Index First>
  GRAPHDSL_FLATTENED static void panels_from(const Operands& x) {
    using V = Fitting<Tag, T, n - First>;
    constexpr Index vectors =
        least((n - First) / V::lanes, m == 1 || V::lanes == 1 ? 4 : Tag::registers / 8);
    constexpr Index width = vectors * V::lanes;
    constexpr Index end = n - (n - First) % width;
    constexpr Index tallest = !has_vectors || !is_tuned(Tag::isa) ? 2
                              : vectors > 2                       ? 6
                                                                  : 12 / vectors;
    constexpr Index rows = even_rows(least(tallest, 8));
    constexpr bool packs = form.packs() && V::lanes > 1;
    for (Index column = First; column < end; column += width) {
      const T* b = x.b + column * form.b_across;
      if constexpr (packs) {
        transpose_at_least<Tag, least(k, V::lanes)>(x.panel, width, b, form.b_across, width, k);
        b = x.panel;
      }
      for (Index row = 0; row + rows <= m; row += rows)
        tile<Tag, V, rows, vectors, packs>(x, b, row, column);
      if constexpr (m % rows != 0)
        tile<Tag, V, m % rows, vectors, packs>(x, b, m - m % rows, column);
    }
    // A vector that overlaps finished columns beats single ones, unless c may hold the addend.
    constexpr Index shortest = Fitting<Tag, T, least(n, 16 / sizeof(T))>::lanes;
    constexpr bool overlaps = !form.has_addend && n - end > 1 && n - end < shortest;
    if constexpr (end < n) panels_from<Tag, (overlaps ? n - shortest : end)>(x);
  }

  /// A height that leaves no rows over saves the code for them.
  static constexpr Index even_rows(Index tallest) {
    for (Index rows = tallest; 2 * rows > tallest; --rows)
      if (m % rows == 0) return rows;
    return least(tallest, m);
  }

  template <class Tag, class V, Index Rows, Index Vectors, bool is_packed>
  GRAPHDSL_FLATTENED static void tile(const Operands& x, const T* b, Index row, Index column) {
    constexpr Index size = Rows * Vectors;
    // A small tile keeps several sums for each result, so that none waits for the last.
    constexpr Index ways = size <= 2 && k >= 16 && k % 4 == 0  ? 4
                           : size <= 4 && k >= 8 && k % 2 == 0 ? 2
                                                               : 1;
    V sums[ways][size];
    _Pragma("GCC unroll 24") for (Index i = 0; i < ways * size; ++i) sums[i / size][i % size] =
        -V{};
    const T* const a = x.a + row * form.a_down;
    const auto advance = [&](Index depth) GRAPHDSL_INLINE_LAMBDA {
      GRAPHDSL_UNROLLED
      for (Index way = 0; way < ways; ++way)
        add_terms<V, Rows, Vectors, is_packed>(sums[way], a, b, depth + way);
    };
    if constexpr (has_vectors && k * size <= 64) {
      GRAPHDSL_UNROLLED
      for (Index depth = 0; depth < k; depth += ways) advance(depth);
    } else {
      for (Index depth = 0; depth < k; depth += ways) advance(depth);
    }
    _Pragma("GCC unroll 24") for (Index i = 0; i < size; ++i) {
      V sum = k == 0 ? V{} : sums[0][i];
      if constexpr (ways > 1) sum = sum + sums[1][i];
      if constexpr (ways > 2) sum = sum + (sums[2][i] + sums[3][i]);
      finish<Tag>(x, row + i / Vectors, column + i % Vectors * V::lanes, sum);
    }
  }

  template <class V, Index Rows, Index Vectors, bool is_packed>
  GRAPHDSL_INLINE static void add_terms(V* sums, const T* a, const T* b, Index depth) {
    constexpr Index down = is_packed ? Vectors * V::lanes : form.b_down;
    constexpr Index across = is_packed ? 1 : form.b_across;
    V right[Vectors];
    GRAPHDSL_UNROLLED
    for (Index v = 0; v < Vectors; ++v)
      right[v] = read_lanes<V, across>(b + depth * down + v * V::lanes * across);
    GRAPHDSL_UNROLLED
    for (Index r = 0; r < Rows; ++r) {
      const V left = V::splat(a[r * form.a_down + depth * form.a_across]);
      GRAPHDSL_UNROLLED
      for (Index v = 0; v < Vectors; ++v)
        sums[r * Vectors + v] = fma(left, right[v], sums[r * Vectors + v]);
    }
  }

  template <class Tag, Index First>
  GRAPHDSL_FLATTENED static void dots_from(const Operands& x) {
    using V = Fitting<Tag, T, k>;
    using Group = Fitting<Tag, T, least(n - First, V::lanes)>;
    constexpr Index end = n - (n - First) % Group::lanes;
    for (Index row = 0; row < m; ++row)
      for (Index column = First; column < end; column += Group::lanes)
        finish<Tag>(x, row, column,
                    dots<V, Group>(x.a + row * form.a_down, x.b + column * form.b_across));
    if constexpr (end < n) dots_from<Tag, end>(x);
  }

  /// One dot product in each lane.
  template <class V, class Group>
  GRAPHDSL_INLINE static Group dots(const T* a, const T* b) {
    constexpr int count = Group::lanes;
    constexpr int rest = k % V::lanes;
    V sums[count];
    // The first vector holds the odd terms. It masks those that the next one has too.
    const V first = rest == 0 ? V::load(a) : select(V::first(rest), V::load(a), V{});
    GRAPHDSL_UNROLLED
    for (int i = 0; i < count; ++i) {
      const V right = V::load(b + i * form.b_across);
      sums[i] = first * (rest == 0 ? right : select(V::first(rest), right, V{}));
    }
    for (Index depth = rest == 0 ? V::lanes : rest; depth < k; depth += V::lanes) {
      const V left = V::load(a + depth);
      GRAPHDSL_UNROLLED
      for (int i = 0; i < count; ++i)
        sums[i] = fma(left, V::load(b + i * form.b_across + depth), sums[i]);
    }
    if constexpr (count == 1) {
      return {sum_lanes(sums[0])};
    } else {
      return totals<Group, 1>(sums);
    }
  }

  /// Halves the number of vectors until each lane of one is the sum of one of them.
  template <class Group, int Run, class V>
  GRAPHDSL_INLINE static Group totals(V* sums) {
    if constexpr (Run < Group::lanes) {
      GRAPHDSL_UNROLLED
      for (int i = 0; i < Group::lanes / Run / 2; ++i)
        sums[i] = fold<Run>(sums[2 * i], sums[2 * i + 1]);
      return totals<Group, 2 * Run>(sums);
    } else {
      Group parts[V::lanes / Group::lanes];
      __builtin_memcpy(parts, sums, sizeof parts);
      GRAPHDSL_UNROLLED
      for (int i = 1; i < V::lanes / Group::lanes; ++i) parts[0] = parts[0] + parts[i];
      return parts[0];
    }
  }
};

/// A step whose ports are (a, b, bias, addend, c).
template <const ir::Program& P, int At>
class ProductStep {
  static constexpr const planning::Plan& plan = planning::plan_of<P>;
  static constexpr planning::Step step = plan.schedule.steps[At];
  static constexpr TensorType type = P.type(step.node);
  static constexpr ProductForm form = product_form(P, plan, step);
  static constexpr int left = type.shape[-1] == 1 ? 1 : 0;
  static constexpr planning::Layout a_layout = planned_port(P, plan, step.first_port + left).layout;
  static constexpr planning::Layout b_layout =
      planned_port(P, plan, step.first_port + 1 - left).layout;
  static constexpr auto matrices =
      static_cast<std::size_t>(type.shape.size(0, type.shape.count - 2));
  using T = graphdsl::detail::ElementOf<type.dtype>;
  using One = Multiply<T, form>;
  static constexpr Index each_cost = form.m * pieces(form.n * form.k, 4);

 public:
  static constexpr Index workspace_bytes = One::workspace_bytes;
  static constexpr Index cost = 0;  ///< It makes its own call, to code that equal products share.

  template <class Tag>
  GRAPHDSL_FLATTENED static void run(std::byte* const* at, std::byte* workspace) {
    if constexpr (type.shape.size() > 0)
      for (std::size_t matrix = 0; matrix < matrices; ++matrix)
        multiply<Tag>(at, workspace, matrix);
  }

 private:
  template <class Tag>
  GRAPHDSL_FLATTENED static void multiply(std::byte* const* at, std::byte* workspace,
                                          std::size_t matrix) {
    const Index done = static_cast<Index>(matrix) * form.m * form.n;
    const T* a = reinterpret_cast<const T*>(at[left]);
    const T* b = reinterpret_cast<const T*>(at[1 - left]);
    GRAPHDSL_UNROLLED
    for (int axis = type.shape.count - 3; axis >= 0; --axis) {
      const auto extent = static_cast<std::size_t>(type.shape.extents[axis]);
      a += static_cast<Index>(matrix % extent) * a_layout.strides[axis];
      b += static_cast<Index>(matrix % extent) * b_layout.strides[axis];
      matrix /= extent;
    }
    const T* const bias = reinterpret_cast<const T*>(at[2]);
    const T* const addend = reinterpret_cast<const T*>(at[3]) + (form.has_addend ? done : 0);
    call<Tag, One, each_cost>(a, b, bias, addend, reinterpret_cast<T*>(at[4]) + done,
                              reinterpret_cast<T*>(workspace));
  }
};

}  // namespace graphdsl::cpu::detail::fixed
GRAPHDSL_IEEE_END
