// Every header that needs no SDK, with the templates that only a program would instantiate.
#include <graphdsl/batches.hpp>
#include <graphdsl/eigen.hpp>
#include <graphdsl/function.hpp>
#include <graphdsl/graphdsl.hpp>
#include <graphdsl/inspect.hpp>
#include <graphdsl/io.hpp>
#include <graphdsl/ipu.hpp>
#include <graphdsl/session.hpp>
#if !defined(GRAPHDSL_WITHOUT_XLA)
#include <graphdsl/xla.hpp>
#endif

#if defined(GRAPHDSL_AS_ON_MACOS)
static_assert(std::is_same_v<graphdsl::i64, long long> && std::is_same_v<std::ptrdiff_t, long>);
#endif

namespace gd = graphdsl;

std::vector<gd::AnySession> on_each_executor(const gd::Built& program) {
  std::vector<gd::AnySession> sessions;
  sessions.emplace_back(gd::Session{program, gd::reference::Executor{}});
  sessions.emplace_back(gd::Session{program, gd::cpu::Executor{}});
  sessions.emplace_back(gd::Session{program, gd::ipu::Model{}});
#if !defined(GRAPHDSL_WITHOUT_XLA)
  sessions.emplace_back(gd::Session{program, gd::xla::Executor{}});
#endif
  return sessions;
}
