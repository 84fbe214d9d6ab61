#include "captured.hpp"

bench::Workload bench::captured_gpt(int threads) { return captured<gpt<4>>(threads); }
