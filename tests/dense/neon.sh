#!/usr/bin/env bash
# Builds the tests of the cpu executor and its kernels for 64-bit Arm, and runs them under qemu-user.
source "$(dirname "$0")/../../tools/common.sh"
tools/install-packages "${test_packages[@]}" g++-aarch64-linux-gnu qemu-user

build=${BUILD:-build/neon}
mkdir -p "$build"
printf '%s\n' tests/{cpu,dense}/*.cpp tests/support/{main,golden,reference,cpu}.cpp |
  xargs -n 1 -P "${JOBS:-$jobs}" sh -c \
    'aarch64-linux-gnu-g++ -std=c++20 -O1 -Iinclude -Itests -c "$1" -o "$0/$(basename "$1").o"' "$build"
aarch64-linux-gnu-g++ "$build"/*.o -o "$build/test"
qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/test" "$@"
