// Straight-line code under vmap, for compile_cost.py.
#include <graphdsl/function.hpp>

#include "../small/models.hpp"

int main() {
  using graphdsl::feed, graphdsl::fetch;
  static graphdsl::Function<graphdsl::capture(bench::many_reprojections)> jacobians;
  bench::Reprojections<bench::many> problem;
  const graphdsl::Status status =
      jacobians.run(feed<"parameters">(problem.parameters), feed<"observed">(problem.observed),
                    fetch<"out">(problem.out));
  return status ? 0 : 1;
}
