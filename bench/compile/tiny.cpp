// A session of fixed code, for compile_cost.py.
#include "../workloads/models.hpp"

int main() {
  const std::array<float, 512> x{};
  const std::array<float, 128> y{};
  graphdsl::Session session{graphdsl::capture(bench::tiny)};
  return session.run(graphdsl::feed<"x">(x), graphdsl::feed<"y">(y)).get<"out">() > 0 ? 0 : 1;
}
