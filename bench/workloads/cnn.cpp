#include "captured.hpp"

bench::Workload bench::captured_cnn(int threads) { return captured<cnn>(threads); }
