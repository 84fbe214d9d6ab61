#include <support/cpu.hpp>
#include <support/register.hpp>

namespace gd = graphdsl;

template gd::cpu::Executable gd::cpu::detail::compile_built<gd::cpu::detail::WholeLibrary<>>(
    const ir::Program&, const Settings&, bool);

[[maybe_unused]] static const bool has_cpu =
    gd::testing::register_backend("cpu", [] { return gd::cpu::Executor{.threads = 1}; }) &&
    gd::testing::register_backend("cpu, 2 threads", [] { return gd::cpu::Executor{.threads = 2}; });
