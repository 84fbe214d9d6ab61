#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace bench {

/// The stream u(seed) of peers.py, in [-1, 1).
inline std::vector<float> uniform(std::uint64_t seed, std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) {
    std::uint64_t z = seed += 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30U) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27U) * 0x94D049BB133111EBU;
    value = static_cast<float>((z ^ z >> 31U) >> 40U) / (1U << 23U) - 1;
  }
  return values;
}

struct Times {
  double min_us;
  double median_us;
};

/// Times `step(0)`, `step(1)` and so on, one by one, for `seconds` and at least 5 times.
template <class Step>
Times time_steps(double seconds, const Step& step) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>{seconds};
  std::vector<float> times;
  for (auto end = Clock::now(); times.size() < 5 || end < deadline;) {
    const auto start = Clock::now();
    step(times.size());
    end = Clock::now();
    times.push_back(std::chrono::duration<float, std::micro>{end - start}.count());
  }
  const auto middle = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, middle);
  return {std::ranges::min(times), *middle};
}

}  // namespace bench
