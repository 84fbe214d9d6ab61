#pragma once

#include "models.hpp"
#include "workloads.hpp"

namespace bench {

template <const auto& Model>
Workload captured(int threads) {
  using Program = decltype(gd::capture(Model));
  auto session =
      std::make_shared<gd::Session<Program>>(Program{}, gd::cpu::Executor{.threads = threads});
  return {session, [session](const Tensors& in, Tensors& out) {
            run<Program::graph().inputs.size(), Program::graph().outputs.size()>(*session, in, out);
          }};
}

}  // namespace bench
