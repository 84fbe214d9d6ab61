#include "../built.hpp"
#include "models.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

template <int Inputs, int Outputs>
Workload built(void (*model)(gd::Graph&), int threads) {
  auto session = std::make_shared<gd::AnySession>(open_built(gd::build(model), threads));
  return {session,
          [session](const Tensors& in, Tensors& out) { run<Inputs, Outputs>(*session, in, out); }};
}

}  // namespace

Workload built_tiny(int threads) { return built<2, 1>(tiny, threads); }
Workload built_policy(int threads) { return built<1, 1>(policy, threads); }
Workload built_rosenbrock(int threads) { return built<1, 2>(rosenbrock, threads); }
Workload built_mlp(int threads) { return built<2, 1>(mlp, threads); }
Workload built_cnn(int threads) { return built<2, 1>(cnn, threads); }
Workload built_gpt(int threads) { return built<2, 1>(gpt<4>, threads); }

}  // namespace bench
