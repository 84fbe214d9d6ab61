#pragma once

// `gd::AnySession` alone, for code that runs a model which another file defines.
#include <graphdsl/runtime/any_session.hpp>
