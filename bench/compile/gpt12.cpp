// The gpt workload with 12 blocks, for compile_cost.py.
#include "../workloads/models.hpp"

inline constexpr auto train = graphdsl::capture(bench::gpt<12>);

int main() {
  const std::vector<int> tokens(8 * 128);
  graphdsl::Session session{train};
  const auto out = session.run(graphdsl::feed<"x">(tokens), graphdsl::feed<"y">(tokens));
  return out.get<"out">() > 0 ? 0 : 1;
}
