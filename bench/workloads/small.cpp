#include "captured.hpp"

bench::Workload bench::captured_tiny(int threads) { return captured<tiny>(threads); }
bench::Workload bench::captured_policy(int threads) { return captured<policy>(threads); }
bench::Workload bench::captured_rosenbrock(int threads) { return captured<rosenbrock>(threads); }
