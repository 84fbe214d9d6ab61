#include <graphdsl/backends/reference/executor.hpp>
#include <support/register.hpp>

namespace gd = graphdsl;

[[maybe_unused]] static const bool has_reference =
    gd::testing::register_backend("reference", [] { return gd::reference::Executor{}; });
