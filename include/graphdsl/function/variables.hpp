#pragma once

#include <array>
#include <graphdsl/backends/cpu/fixed/code.hpp>
#include <graphdsl/function/host_data.hpp>
#include <graphdsl/function/weight.hpp>
#include <graphdsl/runtime/draws.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::detail {

inline constexpr std::array<Weight, 0> no_weights{};

/// Vectors gain from whole cache lines. A microcontroller has neither, and little memory.
inline constexpr i64 member_alignment = cpu::detail::has_vectors ? 64 : 8;

/// Where one variable lives.
struct VariableHome {
  int weight;  ///< Its place among the given weights, or -1.
  bool is_assigned;
  i64 offset;  ///< Among the object's own bytes, or -1 if it stays in constant memory.
};

template <int Count>
struct VariableHomes {
  VariableHome of[Count + 1]{};
  i64 bytes = 0;
  bool has_assigned = false;
  ir::Verdict verdict;

  constexpr VariableHomes(const ir::Program& program, std::span<const Weight> weights) {
    for (ir::NodeId id = 1; id < program.nodes.size(); ++id)
      if (program[id].op == ir::Op::assign) has_assigned = of[program.index(id)].is_assigned = true;
    for (int i = 0; i < Count; ++i) {
      const ir::Variable& variable = program.variables[i];
      of[i].weight = variable.role < ir::Role::constant ? find(program, variable, weights) : -1;
      const bool is_constant =
          variable.role == ir::Role::constant && variable.init.kind == Init::data;
      const bool stays = is_constant || (of[i].weight >= 0 && !of[i].is_assigned);
      of[i].offset = stays ? -1 : bytes;
      bytes += stays ? 0 : round_up(program.types[variable.type].bytes(), member_alignment);
    }
  }

 private:
  constexpr int find(const ir::Program& program, const ir::Variable& variable,
                     std::span<const Weight> weights) {
    const std::string_view name = program.text(variable.name);
    const TensorType& type = program.types[variable.type];
    for (int i = 0; const Weight& weight : weights) {
      if (weight.name == name && weight.type != type)
        verdict = ir::Verdict{
            message("the variable '", name, "' is ", type, " but the weights have ", weight.type)};
      if (weight.name == name) return i;
      ++i;
    }
    if (!weights.empty() && variable.role <= ir::Role::state && !is_dispensable(variable, name))
      verdict = ir::Verdict{message("the weights have none named '", name, "'")};
    return -1;
  }
};

/// The variables of a `Function`. Given weights that the program never assigns take no room in it.
template <const ir::Program& P, const auto& Weights>
class FunctionVariables {
  static constexpr int count = P.variables.size();
  using Indices = std::make_integer_sequence<int, count>;

 public:
  static constexpr VariableHomes<count> homes{P, Weights};
  static constexpr const ir::Verdict& verdict = homes.verdict;

  template <int I>
  using Element = ElementOf<HostVariable<P, I>::type.dtype>;
  template <int I>
  static constexpr auto size = static_cast<std::size_t>(HostVariable<P, I>::type.shape.size());
  template <int I>
  static constexpr bool is_writable =
      homes.of[I].offset >= 0 && P.variables[I].role != ir::Role::constant;

  explicit FunctionVariables(std::uint64_t seed) { start_all(seed, Indices{}); }

  template <int I>
  [[nodiscard]] std::byte* address() const {
    constexpr VariableHome home = homes.of[I];
    if constexpr (home.offset >= 0) {
      return const_cast<std::byte*>(bytes_) + home.offset;
    } else {
      return static_cast<std::byte*>(const_cast<void*>(given<I>()));
    }
  }
  [[nodiscard]] auto addresses() const {
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return std::array<std::byte*, count>{address<I>()...};
    }(Indices{});
  }
  [[nodiscard]] std::span<const std::byte> own_bytes() const {
    return {bytes_, static_cast<std::size_t>(homes.bytes)};
  }

  template <int I>
  void write(const std::byte* elements) {
    if constexpr (size<I> > 0)
      __builtin_memmove(address<I>(), elements, size<I> * sizeof(Element<I>));
    if constexpr (is_required<I>) is_set_[I] = true;
  }

  /// Fails while a variable of `init::required` has not been written.
  [[nodiscard]] Status readiness() const {
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      Status status;
      [[maybe_unused]] const bool asked[] = {true, (ask<I>(status), true)...};
      return status;
    }(Indices{});
  }

 private:
  template <int I>
  static constexpr bool is_required =
      P.variables[I].init.kind == Init::required && homes.of[I].weight < 0;

  static constexpr Text unset(int variable) {
    return message("set the variable '", P.text(P.variables[variable].name), "' before running");
  }

  template <int I>
  void ask([[maybe_unused]] Status& status) const {
    if constexpr (is_required<I>)
      if (status && !is_set_[I]) status = failure<unset, I>;
  }

  template <int I>
  static const void* given() {
    constexpr int weight = homes.of[I].weight;
    if constexpr (weight >= 0) {
      constexpr const void* elements = Weights[weight].elements;
      return elements;
    } else {
      return cpu::detail::fixed::data_of<P, P.variables[I].init.where, HostVariable<P, I>::type.bytes()>.bytes;
    }
  }

  template <int... I>
  void start_all([[maybe_unused]] std::uint64_t seed, std::integer_sequence<int, I...>) {
    [[maybe_unused]] const bool started[] = {true, (start<I>(seed), true)...};
  }

  template <int I>
  void start([[maybe_unused]] std::uint64_t seed) {
    constexpr Init init = P.variables[I].init;
    [[maybe_unused]] const std::span elements{reinterpret_cast<Element<I>*>(address<I>()), size<I>};
    if constexpr (homes.of[I].offset < 0) {
      return;
    } else if constexpr (homes.of[I].weight >= 0 || init.kind == Init::data) {
      write<I>(static_cast<const std::byte*>(given<I>()));
    } else if constexpr (init.kind == Init::seed) {
      elements[0] = folded_seed(seed);
      elements[1] = 0;
    } else if constexpr (init.kind == Init::uniform || init.kind == Init::normal) {
      constexpr std::uint32_t name = hash_of(P.text(P.variables[I].name));
      draw<init.kind == Init::uniform ? uniform_draw : normal_draw>(init, numbers_for(seed, name),
                                                                    elements);
    } else {
      for (Element<I>& element : elements) element = convert<Element<I>>(init.a);
    }
  }

  template <auto Draw, class T>
  [[gnu::noinline]] static void draw(const Init& init, const RandomDraw& numbers,
                                     std::span<T> elements) {
    const DrawRounding<T> rounded{init};
    for (i64 i = 0; T & element : elements) element = rounded(Draw(init, numbers, i++));
  }

  alignas(member_alignment) std::byte bytes_[homes.bytes > 0 ? homes.bytes : 1];
  bool is_set_[count + 1]{};
};

}  // namespace graphdsl::detail
GRAPHDSL_IEEE_END
