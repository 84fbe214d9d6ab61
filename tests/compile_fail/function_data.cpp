#include <graphdsl/function.hpp>

namespace gd = graphdsl;
using gd::f32;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  g.output("y", g.input<f32, 3>("x") * g.variable<f32>("gain", gd::init::ones));
});

inline constexpr f32 two[] = {2, 2};
inline constexpr gd::Weight fitting[] = {{"gain", {gd::DType::f32, {}}, two}};
inline constexpr gd::Weight too_long[] = {{"gain", {gd::DType::f32, {2}}, two}};
inline constexpr gd::Weight misnamed[] = {{"gian", {gd::DType::f32, {}}, two}};

gd::Function<program, too_long> a;  // error: 'gain' is f32[] | f32[2]
gd::Function<program, misnamed> b;  // error: none named 'gain'
gd::Function<program, fitting> function;

void misuse(std::array<f32, 3>& x, std::array<int, 3>& whole) {
  function.run(gd::feed<"x">(two));                       // error: input 'x' is f32[3] | 2 elements
  function.run(gd::feed<"x">(x), gd::fetch<"y">(whole));  // error: output 'y' | another type
  function.run(gd::feed<"z">(x));                         // error: no input is named 'z'
  function.set<"gain">(1);                                // error: 'gain' is in constant memory
}
