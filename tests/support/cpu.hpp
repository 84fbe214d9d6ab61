#pragma once

#include <graphdsl/backends/cpu/executor.hpp>

// With this, a test that names a cpu executor for a built program links the kernels in cpu.cpp.
extern template graphdsl::cpu::Executable
graphdsl::cpu::detail::compile_built<graphdsl::cpu::detail::WholeLibrary<>>(const ir::Program&,
                                                                            const Settings&, bool);
