#include "built.hpp"

#include <graphdsl/backends/cpu/executor.hpp>
#include <graphdsl/runtime/session.hpp>

graphdsl::AnySession bench::open_built(const graphdsl::Built& program, int threads) {
  return graphdsl::Session{program, graphdsl::cpu::Executor{.threads = threads}};
}
