// In place of glibc's. On macOS, uint64_t is unsigned long long, and so another type than size_t.
#pragma once

typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
