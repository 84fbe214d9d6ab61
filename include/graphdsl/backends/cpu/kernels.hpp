#pragma once

#include <graphdsl/backends/cpu/attention/step.hpp>
#include <graphdsl/backends/cpu/convolution/steps.hpp>
#include <graphdsl/backends/cpu/fixed/composites.hpp>
#include <graphdsl/backends/cpu/linalg/steps.hpp>
#include <graphdsl/backends/cpu/products/step.hpp>
#include <graphdsl/backends/cpu/steps/indexing.hpp>
#include <graphdsl/backends/cpu/steps/rows.hpp>
#include <graphdsl/backends/cpu/steps/sort.hpp>
#include <graphdsl/backends/cpu/steps/sources.hpp>

// Which ops have a kernel of their own, and which that is.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// Whether an op that has a body stays in the program. The others are lowered.
constexpr bool keeps_composite(const ir::Program& program, ir::NodeId id) {
  const Op op = planning::subject_of(program, id);
  if (op == Op::attention) return attention_has_kernel(program, id);
  return op == Op::max_pool || op == Op::sum_pool || has_fixed_kernel(program, id);
}

/// Names a kernel. A captured program compiles only those that it has keys for.
struct KernelKey {
  Op op;
  bool pullback;
  DType dtype;
  bool any_size;  ///< It needs the code for skinny products or for large systems too.

  friend constexpr bool operator==(const KernelKey&, const KernelKey&) = default;
};

/// Ops that only move elements have one kernel for all dtypes, which is filed under f32.
constexpr bool only_moves(Op op) {
  return op == Op::concat || op == Op::index_select || op == Op::gather || op == Op::slice_at ||
         op == Op::update_slice || op == Op::scatter || is(op, ir::kind::custom);
}

constexpr KernelKey key_of(const ir::Program& program, ir::NodeId id) {
  const Op op = planning::subject_of(program, id);
  const bool pullback = program[id].op == Op::pullback;
  return {op, pullback, only_moves(op) ? DType::f32 : program.type(pullback ? id + 1 : id).dtype,
          op == Op::matmul ? is_skinny(program.shape(id)[-2], program.shape(id)[-1])
                           : has_system_kernel(op) && !is_small_system(program, id)};
}

/// The kernel of `op` for elements of T, or null.
template <Op op, bool pullback, class T, bool any_size = true>
constexpr Binder binder_of() {
  constexpr bool real = std::is_floating_point_v<T>;
  constexpr bool wide = real || std::is_same_v<T, i64>;
  // clang-format off
  if constexpr (real && op == Op::attention) return &bind_attention<T, pullback>;
  else if constexpr (real && op == Op::max_pool) return &bind_pool<T, pullback ? PoolPass::max_gradient : PoolPass::max>;
  else if constexpr (real && op == Op::sum_pool) return &bind_pool<T, pullback ? PoolPass::sum_gradient : PoolPass::sum>;
  else if constexpr (pullback) {
    if constexpr (real && op == Op::normalize) return &bind_rows<NormalizeGradientRow, T>;
  }
  else if constexpr (!std::is_void_v<SerialKernel<op, T>>) return &bind_serial<SerialKernel<op, T>>;
  else if constexpr (op == Op::random) return &bind_random<f32>;
  else if constexpr (is(op, ir::kind::custom)) return &bind_custom;
  else if constexpr (op == Op::concat) return &bind_concat;
  else if constexpr (op == Op::argsort) return &bind_argsort<i64>;
  else if constexpr (wide && op == Op::matmul) return &bind_matmul<T, any_size>;
  else if constexpr (real && op == Op::conv) return &bind_conv<T, ConvPass::forward>;
  else if constexpr (real && op == Op::conv_input_grad) return &bind_conv<T, ConvPass::input_gradient>;
  else if constexpr (real && op == Op::conv_weight_grad) return &bind_conv<T, ConvPass::weight_gradient>;
  else if constexpr (real && ops::traits_of(op).works_by_rows) return &bind_rows<RowKernel<op, false>, T>;
  else if constexpr (real && op == Op::cholesky) return &bind_systems<T, SmallCholesky, LargeCholesky, any_size>;
  else if constexpr (real && op == Op::solve_triangular) return &bind_systems<T, SmallSolveTriangular, LargeSolveTriangular, any_size>;
  else if constexpr (real && op == Op::lu) return &bind_systems<T, SmallLu, LargeLu, any_size>;
  else if constexpr (real && op == Op::lu_solve) return &bind_systems<T, SmallLuSolve, LargeLuSolve, any_size>;
  // clang-format on
  return nullptr;
}

/// For a program that is known only at run time: this compiles every kernel.
template <int... ops>
Binder any_binder(const KernelKey& key, std::integer_sequence<int, ops...>) {
  return visit_dtype(key.dtype, [&]<class T>(T) -> Binder {
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, i64>) {
      static constexpr Binder binders[][2] = {{binder_of<static_cast<Op>(ops), false, T>(),
                                               binder_of<static_cast<Op>(ops), true, T>()}...};
      return binders[static_cast<int>(key.op)][key.pullback];
    } else {
      return key.op == Op::iota ? &bind_serial<Iota<T>> : nullptr;
    }
  });
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
