// The program in docs/poplar.md, as a user would build it.
#include <graphdsl/graphdsl.hpp>
#include <graphdsl/poplar.hpp>

namespace gd = graphdsl;

inline constexpr auto model = gd::capture([](gd::Graph& g) {
  const auto w = g.variable<gd::f32, 2>("w", gd::init::ones);
  const gd::Tensor loss = sum(square(w * g.input<gd::f32, 2>("x")));
  g.output("loss", loss);
  gd::minimize(loss, gd::Sgd{.lr = 0.25});
});

int main() {
  gd::Session session{model, gd::poplar::Executor{{.device = gd::poplar::Device::ipu_model}}};
  session.run(gd::feed<"x">(std::array{1.0F, 1.0F}));
  return session.run(gd::feed<"x">(std::array{1.0F, 1.0F})).get<"loss">() == 0.5F ? 0 : 1;
}
