// The job on a Cortex-M with no start-up files. Nothing defines _sbrk, so a use of the heap would
// not link. It prints through Arm's semihosting.
#include <algorithm>
#include <charconv>
#include <cstdint>

#include "learner.hpp"

// From cortex_m.ld.
extern "C" std::uint32_t data_image[], data_start[], data_end[], bss_end[], stack_top[];

namespace {

enum Request : std::uint32_t { write_string = 0x04, stop = 0x18 };

void ask_host([[maybe_unused]] Request request, [[maybe_unused]] std::uintptr_t argument) {
#if defined(__arm__)
  asm volatile("mov r0, %0\nmov r1, %1\nbkpt 0xAB"
               :
               : "r"(request), "r"(argument)
               : "r0", "r1", "memory");
#endif
}

void report(const char* name, long number) {
  char line[40]{};
  char* end = std::ranges::copy(std::string_view{name}, line).out;
  *end++ = ' ';
  *std::to_chars(end, std::end(line) - 2, number).ptr = '\n';
  ask_host(write_string, reinterpret_cast<std::uintptr_t>(line));
}

void finish(bool passed) {
  constexpr std::uintptr_t application_exit = 0x20026;
  constexpr std::uintptr_t run_time_error = 0x20023;
  ask_host(stop, passed ? application_exit : run_time_error);
}

[[gnu::noinline]] void run() {
  const bool passed = bare::work(report);
  // Memory starts as zeros, so the lowest word that is not shows how deep the stack has been.
  const std::uint32_t* lowest = bss_end;
  while (*lowest == 0) ++lowest;
  report("# bytes of stack:", 4 * (stack_top - lowest));
  finish(passed);
}

void reset() {
  std::copy_n(data_image, data_end - data_start, data_start);
  std::fill(+data_end, +bss_end, 0);
#if defined(__ARM_FP)
  constexpr std::uintptr_t coprocessor_access = 0xE000ED88;
  *reinterpret_cast<volatile std::uint32_t*>(coprocessor_access) = 0xFU << 20U;
  asm volatile("dsb\nisb");
#endif
  run();
}

void fault() { finish(false); }

struct Vectors {
  const void* stack;
  void (*handlers[3])();
};

[[gnu::used, gnu::section(".vectors")]] const Vectors vectors{stack_top, {reset, fault, fault}};

}  // namespace
