#pragma once

// fmt with nothing to link, unless the program has already included it in its own way.
#if !defined(FMT_VERSION) && !defined(FMT_HEADER_ONLY)
#define FMT_HEADER_ONLY 1
#endif

#include <fmt/format.h>
