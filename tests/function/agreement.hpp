#pragma once

#include <cpu/compare.hpp>
#include <graphdsl/function.hpp>
#include <memory>

namespace graphdsl::testing {

template <const ir::Program& P, ir::Span Text>
inline constexpr auto name_at = [] {
  char letters[Text.count + 1]{};
  P.text(Text).copy(letters, Text.count);
  return Name{letters};
}();

template <auto Program, int... In, int... Out, int... Variable>
NamedTensors function_outcome(std::uint64_t seed, [[maybe_unused]] bool whole,
                              std::integer_sequence<int, In...>, std::integer_sequence<int, Out...>,
                              std::integer_sequence<int, Variable...>) {
  static constexpr const ir::Program& program = Program.graph();
  const auto function = std::make_unique<graphdsl::Function<Program>>();
  Dice dice{seed};
  NamedTensors all;
  for (const std::string run : {"first ", "second "}) {
    const std::vector<HostTensor> inputs{
        dice.tensor(detail::host_type(program, program.inputs[In]), whole)...};
    std::vector<HostTensor> outputs{
        HostTensor{detail::host_type(program, program.outputs[Out])}...};
    const Status status =
        function->run(feed<name_at<Program.graph(), program.inputs[In].name>>(inputs[In])...,
                      fetch<name_at<Program.graph(), program.outputs[Out].name>>(outputs[Out])...);
    REQUIRE_MESSAGE(status, std::string{status.message()});
    (all.emplace(run + std::string{program.text(program.outputs[Out].name)}, outputs[Out]), ...);
  }
  (all.emplace(
       program.text(program.variables[Variable].name),
       HostTensor{
           program.types[program.variables[Variable].type],
           function->template get<name_at<Program.graph(), program.variables[Variable].name>>()
               .data()}),
   ...);
  return all;
}

/// Checks a `Function` against the reference executor, and sessions on each instruction set too.
template <auto Program>
void check_function(double tolerance, std::uint64_t seed = 0) {
  constexpr const ir::Program& program = Program.graph();
  const bool whole = tolerance == 0;
  const NamedTensors got = function_outcome<Program>(
      seed, whole, std::make_integer_sequence<int, program.inputs.size()>{},
      std::make_integer_sequence<int, program.outputs.size()>{},
      std::make_integer_sequence<int, program.variables.size()>{});
  for (const auto& entry : outcome(backend("reference").open(Built{program}), seed, whole)) {
    INFO("seed ", seed, ", ", entry.first, ", ", to_string(entry.second.type()));
    REQUIRE(relative_error(got.at(entry.first), entry.second) <= tolerance);
  }
  check_against_reference(Program, tolerance, seed);
}

/// The items of each piece of straight-line code in a `Function`.
template <auto Program>
std::vector<i64> straight_items() {
  namespace straight = cpu::detail::straight;
  const ir::Program& ready =
      cpu::detail::ready_to_plan<Program.graph(), detail::function_rewrites>();
  std::vector<i64> items;
  for (ir::NodeId id = 1; id < ready.nodes.size(); ++id)
    if (straight::is_code(ready, id)) items.push_back(ready.attributes<straight::Header>(id).items);
  return items;
}

}  // namespace graphdsl::testing
