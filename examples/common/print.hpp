#pragma once

// fmt, with nothing to link.
#ifndef FMT_HEADER_ONLY
#define FMT_HEADER_ONLY 1
#endif

#include <fmt/format.h>
