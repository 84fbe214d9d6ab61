#pragma once

#include <bit>
#include <cstdint>
#include <graphdsl/backends/cpu/counts.hpp>
#include <graphdsl/backends/cpu/names.hpp>
#include <graphdsl/passes/fold.hpp>

// Straight-line code: small tensors taken apart, so that each element is a register.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::straight {

/// Its result is the register with its own index. A bool is 0 or 1.
struct Instruction {
  Op op;               ///< An element-wise op, `full`, `load`, `store` or `multiply_add`.
  DType dtype;         ///< In memory, for a load or a store.
  std::uint16_t port;  ///< Of a load or a store: the node's operands, and then its results.
  int a, b, c;         ///< Registers. Those that it does not read are 0, a constant.
  i64 number;          ///< An offset in elements, or the bits of a constant as an f64.
  i64 stride;          ///< From one item to the next, or a constant as an integer.
};

/// a * b + c, with these bits in its `number`.
inline constexpr Op multiply_add = Op::matmul;
inline constexpr i64 negates_product = 1;
inline constexpr i64 negates_addend = 2;

inline constexpr int instruction_words = sizeof(Instruction) / sizeof(i64);

/// The attributes of a node that runs straight-line code. Its instructions follow them.
struct Header {
  i64 extension;
  i64 lane;   ///< The DType of all registers.
  i64 items;  ///< How many times the code runs.
  i64 size;

  /// Whether AVX-512 repays compiling it once more.
  [[nodiscard]] constexpr bool is_wide() const { return items > 1 || size > 200; }
};

inline constexpr int header_words = sizeof(Header) / sizeof(i64);

/// Such a node is a `custom_several` that has no kernel, and the only one with such attributes.
inline constexpr ir::Extension extension{"straight", nullptr, nullptr};

constexpr bool is_code(const ir::Program& program, ir::NodeId id) {
  return program[id].op == Op::custom_several && program[id].attributes.count > header_words;
}

/// Writes code in which equal values share a register, and constants are folded.
class Writer {
 public:
  /// Whether the arithmetic is a derivative's, in which a constant zero is a term that is absent.
  bool is_sparse = false;

  /// Whether constants of another dtype could not be folded, which leaves the code wrong.
  bool has_failed = false;

  /// There will be no more than `room` instructions.
  constexpr Writer(DType lane, int room)
      : lane_{lane},
        code_{List<Instruction>::of_size(room)},
        table_{
            List<int>::of_size(static_cast<int>(std::bit_ceil(2U * static_cast<unsigned>(room))))} {
    items_[size_++].op = Op::full;
  }

  constexpr int constant(ir::Fill x) {
    return intern({Op::full, lane_, 0, 0, 0, 0, __builtin_bit_cast(i64, x.real), x.integer});
  }
  constexpr int load(DType dtype, int port, i64 offset, i64 stride) {
    return intern({Op::load, dtype, static_cast<std::uint16_t>(port), 0, 0, 0, offset, stride});
  }
  constexpr void store(int x, DType dtype, int port, i64 offset, i64 stride) {
    items_[size_++] = {Op::store, dtype, static_cast<std::uint16_t>(port), x, 0, 0, offset, stride};
  }

  /// An element-wise op from operands of `from` to a result of `to`, which are the lane or bool
  /// unless the operands are constants.
  constexpr int apply(Op op, DType from, DType to, int a, int b = 0, int c = 0) {
    const Instruction& x = items_[a];
    if (op == Op::where) {
      if (x.op == Op::full) return x.number << 1 != 0 ? b : c;
      if (b == c) return b;
    } else if (x.op == Op::full && items_[b].op == Op::full && ops::traits_of(op).is_exact) {
      if (ir::Fill y{}; passes::folding::compute(op, from, to, fill_of(a), fill_of(b), y))
        return constant(y);
    }
    has_failed = has_failed || (to != lane_ && to != DType::boolean);
    if (op == Op::cast) return to == lane_ || from == to ? a : is_nonzero(a);
    if (op == Op::add) return add(a, b);
    if (op == Op::mul) return multiply(a, b);
    if (op == Op::sub && is_absent(b)) return a;
    if (op == Op::sub && is_absent(a)) return apply(Op::neg, to, to, b);
    if (op == Op::div) return divide(a, b);
    if (op == Op::neg && x.op == Op::neg) return x.a;
    return intern({op, lane_, 0, a, b, c, 0, 0});
  }

  [[nodiscard]] constexpr bool is_constant(int x) const { return items_[x].op == Op::full; }
  [[nodiscard]] constexpr ir::Fill fill_of(int x) const {
    return {__builtin_bit_cast(f64, items_[x].number), items_[x].stride};
  }

  constexpr int add_product(int a, int b, int sum) {
    if (items_[a].op == Op::full || items_[b].op == Op::full || is_absent(sum))
      return apply(Op::add, lane_, lane_, sum, apply(Op::mul, lane_, lane_, a, b));
    return intern({multiply_add, lane_, 0, a, b, sum, 0, 0});
  }

  /// The instructions that a store depends on.
  constexpr List<Instruction> finish() {
    List<int> counts = List<int>::of_size(size_);
    int* const uses = counts.data();
    for (int i = size_ - 1; i > 0; --i) {
      const Instruction& x = items_[i];
      if (x.op == Op::store) uses[i] = 1;
      if (uses[i] == 0) continue;
      ++uses[x.a];
      ++uses[x.b];
      ++uses[x.c];
    }
    for (int i = 1; i < size_; ++i)
      if (uses[i] != 0 && (items_[i].op == Op::add || items_[i].op == Op::sub))
        take_in_product(items_[i], uses);
    return renumbered(uses);
  }

 private:
  static constexpr i64 one = __builtin_bit_cast(i64, 1.0);

  /// Clang fuses only within one expression. The later product is the one that a sum waits for.
  constexpr void take_in_product(Instruction& sum, int* uses) const {
    const auto is_free = [&](int x) { return items_[x].op == Op::mul && uses[x] == 1; };
    const bool takes_second = is_free(sum.b) && (!is_free(sum.a) || sum.b > sum.a);
    if (!takes_second && !is_free(sum.a)) return;
    const int product = takes_second ? sum.b : sum.a;
    const i64 signs = sum.op == Op::add ? 0 : takes_second ? negates_product : negates_addend;
    uses[product] = 0;
    sum = {
        multiply_add, lane_, 0, items_[product].a, items_[product].b, takes_second ? sum.a : sum.b,
        signs,        0};
  }

  /// Leaves out the instructions whose entry is zero.
  constexpr List<Instruction> renumbered(int* numbers) const {
    List<Instruction> code{items_[0]};
    numbers[0] = 0;
    for (int i = 1; i < size_; ++i) {
      if (numbers[i] == 0) continue;
      const Instruction& x = items_[i];
      numbers[i] = code.push(
          {x.op, x.dtype, x.port, numbers[x.a], numbers[x.b], numbers[x.c], x.number, x.stride});
    }
    return code;
  }

  [[nodiscard]] constexpr bool is_absent(int x) const {
    return is_sparse && items_[x].op == Op::full && items_[x].number << 1 == 0;
  }
  [[nodiscard]] constexpr bool is_one(int x) const {
    return items_[x].op == Op::full && items_[x].number == one;
  }

  constexpr int is_nonzero(int x) {
    const int is_zero = apply(Op::equal, lane_, DType::boolean, x, constant({0, 0}));
    return apply(Op::logical_not, DType::boolean, DType::boolean, is_zero);
  }
  constexpr int add(int a, int b) {
    if (is_absent(a)) return b;
    return is_absent(b) ? a : commuted(Op::add, a, b);
  }
  constexpr int multiply(int a, int b) {
    if (is_absent(a) || is_one(b)) return a;
    return is_absent(b) || is_one(a) ? b : commuted(Op::mul, a, b);
  }
  /// A derivative divides many terms by one value, whose reciprocal is ready long before they are.
  constexpr int divide(int a, int b) {
    if (is_absent(a) || is_one(b)) return a;
    if (!is_sparse) return intern({Op::div, lane_, 0, a, b, 0, 0, 0});
    return multiply(a, intern({Op::div, lane_, 0, constant({1, 0}), b, 0, 0, 0}));
  }
  constexpr int commuted(Op op, int a, int b) {
    return intern({op, lane_, 0, a < b ? a : b, a < b ? b : a, 0, 0, 0});
  }

  constexpr int intern(const Instruction& x) {
    const auto wide = static_cast<std::uint64_t>(x.number ^ x.number >> 32 ^ x.stride);
    const auto registers =
        static_cast<std::uint64_t>((i64{x.a} * 8191 + x.b) * 8191 + x.c + x.port);
    const std::uint64_t hash =
        ((registers << 8 | static_cast<u8>(x.op)) + wide * 65599) * 0x9E3779B97F4A7C15U;
    int slot = static_cast<int>(hash >> 33) & mask_;
    for (; slots_[slot] != 0; slot = (slot + 1) & mask_) {
      const Instruction& y = items_[slots_[slot]];
      if (x.op == y.op && x.a == y.a && x.b == y.b && x.c == y.c && x.port == y.port &&
          x.number == y.number && x.stride == y.stride)
        return slots_[slot];
    }
    items_[size_] = x;
    return slots_[slot] = size_++;
  }

  DType lane_;
  List<Instruction> code_;
  List<int> table_;
  // Raw pointers, since each call counts against the constexpr budget.
  Instruction* items_ = code_.data();
  int* slots_ = table_.data();
  int mask_ = table_.size() - 1;
  int size_ = 0;
};

}  // namespace graphdsl::cpu::detail::straight
GRAPHDSL_IEEE_END
