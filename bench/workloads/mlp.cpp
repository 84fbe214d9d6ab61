#include "captured.hpp"

bench::Workload bench::captured_mlp(int threads) { return captured<mlp>(threads); }
