#pragma once

#include <array>
#include <graphdsl/backends/cpu/straight/code.hpp>
#include <graphdsl/backends/cpu/vectors/fitting.hpp>
#include <utility>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::straight {

/// Neighbouring elements of each item of a port, which are rows of the stage.
struct Strand {
  bool is_stored;
  DType dtype;
  int port;
  Index offset;
  Index stride;
  Index length;
  int row;
};

/// Where the code's loads and stores are on the stage. Inputs that all items share are not.
template <int Size>
struct Staging {
  int rows[Size]{};  ///< By instruction, or -1.
  Strand strands[Size]{};
  int row_count = 0;
  int strand_count = 0;

  constexpr explicit Staging(const Instruction* code) {
    int sorted[Size]{};
    for (int i = 0; i < Size; ++i) {
      rows[i] = -1;
      if ((code[i].op != Op::load && code[i].op != Op::store) || code[i].stride == 0) continue;
      int at = row_count++;
      for (; at > 0 && is_before(code[i], code[sorted[at - 1]]); --at) sorted[at] = sorted[at - 1];
      sorted[at] = i;
    }
    for (int row = 0; row < row_count; ++row) {
      const Instruction& x = code[sorted[row]];
      rows[sorted[row]] = row;
      if (row > 0 && extends(strands[strand_count - 1], x)) {
        ++strands[strand_count - 1].length;
      } else {
        strands[strand_count++] = {x.op == Op::store, x.dtype, x.port, x.number, x.stride, 1, row};
      }
    }
  }

 private:
  static constexpr bool is_before(const Instruction& x, const Instruction& y) {
    return x.port != y.port       ? x.port < y.port
           : x.stride != y.stride ? x.stride < y.stride
                                  : x.number < y.number;
  }
  static constexpr bool extends(const Strand& strand, const Instruction& x) {
    return x.port == strand.port && x.stride == strand.stride && x.stride != 1 &&
           x.number == strand.offset + strand.length;
  }
};

/// Moves `count` items of a strand to or from rows of `Block` lanes.
template <bool is_stored, Index Length, Index Stride, Index Block>
struct MoveStrand {
  template <class Tag, class Element, class T>
  GRAPHDSL_FLATTENED static void run(Element* items, T* rows, Index count) {
    if (count == Block) return move<Tag, least(Length, Block)>(items, rows, Block);
    move<Tag, 1>(items, rows, count);
  }

  template <class Tag, Index Side, class Element, class T>
  GRAPHDSL_FLATTENED static void move(Element* items, T* rows, Index count) {
    if constexpr (Stride == 1 && std::is_same_v<Element, T>) {
      __builtin_memcpy(is_stored ? items : rows, is_stored ? rows : items,
                       static_cast<std::size_t>(count) * sizeof(T));
    } else if constexpr (is_stored) {
      transpose_at_least<Tag, Side>(items, Stride, rows, Block, Length, count);
    } else {
      transpose_at_least<Tag, Side>(rows, Block, items, Stride, count, Length);
    }
  }
};

/// One instruction. Its operands are copies, so that no register has its address taken.
template <class Tag, Op op, DType dtype, class V>
GRAPHDSL_FLATTENED void execute(V& y, const V& a, const V& b, const V& c, std::byte* memory,
                                Index number) {
  using Element = graphdsl::detail::ElementOf<dtype>;
  if constexpr (op == Op::full) {
    y = V::splat(immediate<typename V::Lane>(static_cast<std::uint64_t>(number)));
  } else if constexpr (op == Op::load) {
    y = read_lanes<V, 0>(reinterpret_cast<const Element*>(memory) + number);
  } else if constexpr (op == Op::read) {
    y = V::load(reinterpret_cast<const Element*>(memory) + number);
  } else if constexpr (op == multiply_add) {
    y = fma((number & negates_product) != 0 ? -a : a, b, (number & negates_addend) != 0 ? -c : c);
  } else {
    y = operate<Tag, op>(V{a}, V{b}, V{c});
  }
}

/// Hides where a stored float comes from. GCC would try to compute neighbours in vectors, whose
/// shuffles cost more than they save.
template <class V>
GRAPHDSL_INLINE V unexplained(const V& x) {
  V y = x;
#if !defined(__clang__) && defined(__x86_64__)
  if constexpr (V::lanes == 1) asm("" : "+v"(y.value));
#endif
  return y;
}

/// A constant from the start. The optimiser would search an array of them for each one.
template <auto Value>
inline constexpr auto literally = Value;

/// The code of a node, as a function. Many items go through it a vector at a time: a block of them
/// is transposed on to a stage, where each element has a row.
template <const ir::Program& P, ir::NodeId Id>
class Kernel {
  static constexpr Header header = P.template attributes<Header>(Id);
  static constexpr int size = static_cast<int>(header.size);
  static constexpr DType lane = static_cast<DType>(header.lane);
  using T = graphdsl::detail::ElementOf<lane>;

  static constexpr auto code = [] {
    std::array<Instruction, size> all{};
    for (int i = 0; Instruction & x : all)
      x = P.template attributes<Instruction>(Id, header_words + i++ * instruction_words);
    return all;
  }();

 public:
  static constexpr Index items = header.items;
  static constexpr bool is_wide = header.is_wide();
  static constexpr int ports = P.operands(Id).count + P.result_count(Id);
  /// Rough cycles for each item.
  static constexpr Index cost = items == 1 || !has_vectors ? size : pieces(size, 4);

  /// Computes the items in [begin, end).
  template <class Tag>
  GRAPHDSL_FLATTENED static void run(std::byte* const* addresses, Index begin, Index end) {
    if constexpr (items == 1) {
      compute<Tag, Scalar<T>, InPlace>(own_copy(addresses, nullptr), 0);
    } else if constexpr (!has_vectors) {
      for (Index item = begin; item < end; ++item)
        compute<Tag, Scalar<T>, InPlace>(own_copy(addresses, nullptr), item);
    } else {
      by_blocks<Tag, OnStage<size>>(addresses, begin, end);
    }
  }

 private:
  struct Addresses {
    std::byte* of[ports + 1];
  };

  /// One that the code's stores cannot change.
  GRAPHDSL_INLINE static Addresses own_copy(std::byte* const* addresses, void* stage) {
    Addresses at;
    _Pragma("GCC unroll 64") for (int i = 0; i < ports; ++i) at.of[i] = addresses[i];
    at.of[ports] = static_cast<std::byte*>(stage);
    return at;
  }

  struct InPlace {
    static constexpr const auto& steps = code;
  };

  /// The stage is one more port, from which `read` takes whole vectors.
  template <int Size>
  struct OnStage {
    static constexpr Staging<Size> staging{code.data()};
    static constexpr Index block = staging.row_count * sizeof(T) <= 256   ? 64
                                   : staging.row_count * sizeof(T) <= 512 ? 32
                                                                          : 16;
    static constexpr auto steps = [] {
      std::array<Instruction, Size> all = code;
      for (int i = 0; Instruction & x : all) {
        const int row = staging.rows[i++];
        if (row >= 0)
          x = {x.op == Op::load ? Op::read : x.op, lane, ports, x.a, 0, 0, row * block, 1};
      }
      return all;
    }();
  };

  /// The stores come last, in the order of their ports and offsets.
  static constexpr int first_store = [] {
    int first = size;
    while (code[first - 1].op == Op::store) --first;
    return first;
  }();

  static constexpr int group_bytes = 32;

  /// How many stores go with that of instruction `i`. It is 0 for all but the first of a group.
  static constexpr int group_at(int i) {
    constexpr int lanes = group_bytes / sizeof(T);
    if (items > 1 || !has_vectors || code[i].dtype != lane) return 1;
    const int first = i - static_cast<int>(code[i].number % lanes);
    const int last = first + lanes - 1;
    if (last >= size || code[last].port != code[i].port) return 1;
    return i == first ? lanes : 0;
  }

  template <class Tag, class V, class Form>
  GRAPHDSL_FLATTENED static void compute(const Addresses& at, Index item) {
    compute<Tag, V, Form>(at, item, std::make_integer_sequence<int, first_store>{},
                          std::make_integer_sequence<int, size - first_store>{});
  }

  template <class Tag, class V, class Form, int... I, int... S>
  GRAPHDSL_FLATTENED static void compute(const Addresses& at, Index item,
                                         std::integer_sequence<int, I...>,
                                         std::integer_sequence<int, S...>) {
    constexpr const Instruction* s = Form::steps.data();
    V r[first_store];
    r[0] = V{};  // The first instruction is given it too.
    // Clang limits the length of a fold.
    [[maybe_unused]] const bool computed[] = {
        (execute<Tag, s[I].op, s[I].dtype>(
             r[I], r[literally<s[I].a>], r[literally<s[I].b>], r[literally<s[I].c>],
             at.of[literally<s[I].port>],
             literally<s[I].number> + item * literally < s[I].op == Op::full ? 0 : s[I].stride >),
         true)...};
    [[maybe_unused]] const bool stored[] = {
        (store<Tag, Form, first_store + S>(
             at, item, r, std::make_integer_sequence<int, group_at(first_store + S)>{}),
         true)...};
  }

  /// A vector that the next step loads would wait for single stores to reach the cache.
  template <class Tag, class Form, int First, class V, int... I>
  GRAPHDSL_INLINE static void store(const Addresses& at, Index item, const V* r,
                                    std::integer_sequence<int, I...>) {
    constexpr Instruction first = Form::steps[First];
    using Element = graphdsl::detail::ElementOf<first.dtype>;
    [[maybe_unused]] Element* const to =
        reinterpret_cast<Element*>(at.of[first.port]) + first.number + item * first.stride;
    if constexpr (sizeof...(I) == 1) {
      write_lanes(to, unexplained(r[first.a]));
    } else if constexpr (sizeof...(I) > 1) {
      const Raw<T, group_bytes> group{unexplained(r[literally<code[First + I].a>]).value...};
      __builtin_memcpy(to, &group, group_bytes);
    }
  }

  template <class Tag, class Form>
  GRAPHDSL_FLATTENED static void by_blocks(std::byte* const* addresses, Index begin, Index end) {
    using V = Vec<T, Tag>;
    using Strands = std::make_integer_sequence<int, Form::staging.strand_count>;
    alignas(64) T stage[Form::staging.row_count * Form::block];
    if (end - begin < Form::block) __builtin_memset(stage, 0, sizeof stage);
    const Addresses at = own_copy(addresses, stage);
    for (Index first = begin; first < end; first += Form::block) {
      const Index count = least(Form::block, end - first);
      move_strands<Tag, Form, false>(at, first, count, Strands{});
      for (Index item = 0; item < count; item += V::lanes) compute<Tag, V, Form>(at, item);
      move_strands<Tag, Form, true>(at, first, count, Strands{});
    }
  }

  template <class Tag, class Form, bool is_stored, int... I>
  GRAPHDSL_FLATTENED static void move_strands(const Addresses& at, Index first, Index count,
                                              std::integer_sequence<int, I...>) {
    [[maybe_unused]] const bool done[] = {
        (move_strand<Tag, Form, is_stored, I>(at, first, count), true)...};
  }

  template <class Tag, class Form, bool is_stored, int I>
  GRAPHDSL_FLATTENED static void move_strand(const Addresses& at, Index first, Index count) {
    constexpr Strand strand = Form::staging.strands[I];
    if constexpr (strand.is_stored == is_stored) {
      using Element = graphdsl::detail::ElementOf<strand.dtype>;
      Tag::template run<MoveStrand<is_stored, strand.length, strand.stride, Form::block>>(
          reinterpret_cast<Element*>(at.of[strand.port]) + strand.offset + first * strand.stride,
          reinterpret_cast<T*>(at.of[ports]) + strand.row * Form::block, count);
    }
  }
};

}  // namespace graphdsl::cpu::detail::straight
GRAPHDSL_IEEE_END
