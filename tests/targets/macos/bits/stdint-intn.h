// In place of glibc's. On macOS, int64_t is long long, and so another type than ptrdiff_t.
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
