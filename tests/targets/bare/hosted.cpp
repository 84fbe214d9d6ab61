// The job on a target that has printf: the host, or WebAssembly.
#include <cstdio>

#include "learner.hpp"

int main() {
  return bare::work(
             [](const char* name, long millionths) { std::printf("%s %ld\n", name, millionths); })
             ? 0
             : 1;
}
