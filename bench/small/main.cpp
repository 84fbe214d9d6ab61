// Times small problems on one thread against C++ that is written by hand, and checks that all sides
// agree.

#include <cmath>
#include <cstdio>
#include <graphdsl/function.hpp>
#include <graphdsl/graphdsl.hpp>

#include "../timing.hpp"
#include "../workloads/models.hpp"
#include "models.hpp"

namespace {

using namespace bench;
using gd::feed, gd::fetch;

template <int Count>
void run(auto& side, Reprojections<Count>& p) {
  side.run(feed<"parameters">(p.parameters), feed<"observed">(p.observed),
           fetch<"residuals">(p.residuals), fetch<"out">(p.out));
}
void run(auto& side, Policy& p) { side.run(feed<"x">(p.x), fetch<"out">(p.out)); }
void run(auto& side, Chain& p) { side.run(feed<"x">(p.x), fetch<"out">(p.out)); }
void run(auto& side, Training& p) { side.run(feed<"x">(p.x), feed<"y">(p.y), fetch<"out">(p.out)); }
void run(auto& side, Recurrence& p) {
  side.run(feed<"w">(p.w), feed<"x">(p.x), fetch<"out">(p.out));
}
void run(auto& side, Filter& p) {
  side.run(feed<"covariance">(p.covariance), feed<"motion">(p.motion), feed<"sensor">(p.sensor),
           fetch<"out">(p.out));
}

template <class Side, class Problem>
Solver ours(std::shared_ptr<Side> side, Problem& problem) {
  if constexpr (requires { problem.network; }) {
    const auto& [weights, biases] = problem.network;
    side->template set<"first.weight">(weights[0]);
    side->template set<"second.weight">(weights[1]);
    side->template set<"head.weight">(weights[2]);
    side->template set<"first.bias">(biases[0]);
    side->template set<"second.bias">(biases[1]);
    side->template set<"head.bias">(biases[2]);
  }
  return [side, &problem] { run(*side, problem); };
}

void fill(auto& values, double scale = 1, double offset = 0) {
  static std::uint64_t seed = 0;
  std::ranges::transform(uniform(++seed, values.size()), values.begin(),
                         [&](float u) { return offset + scale * u; });
}

template <int Count>
Reprojections<Count> reprojections() {
  Reprojections<Count> problem;
  fill(problem.parameters, 0.5);
  fill(problem.observed);
  for (std::size_t i = 0; i < Count; ++i) problem.parameters[12 * i + 5] -= 5;
  return problem;
}

Network network() {
  constexpr std::size_t widths[] = {16, 64, 64, 4};
  Network made;
  for (std::size_t i = 0; i < 3; ++i) {
    made.weights[i].resize(widths[i] * widths[i + 1]);
    made.biases[i].resize(widths[i + 1]);
    fill(made.weights[i], 1 / std::sqrt(widths[i]));
    fill(made.biases[i], 0.1);
  }
  return made;
}

/// Prints a row of the table. A call does `items` jobs, and times are for one.
template <auto Program, class Problem>
bool compare(const char* name, Problem problem, std::size_t calls, int items = 1) {
  using Session = gd::Session<std::remove_const_t<decltype(Program)>>;
  Problem copies[] = {problem, problem, problem};
  const Solver sides[] = {
      peer(copies[0]), ours(std::make_shared<gd::Function<Program>>(), copies[1]),
      ours(std::make_shared<Session>(Program, gd::cpu::Executor{.threads = 1}), copies[2])};
  for (const Solver& side : sides)
    for (int step = 0; step < 5; ++step) side();
  const auto is_close = [](double a, double b) {
    return std::abs(a - b) <= 1e-4 * (0.1 + std::abs(b));
  };
  const bool agrees = std::ranges::equal(copies[1].out, copies[0].out, is_close) &&
                      std::ranges::equal(copies[2].out, copies[0].out, is_close);

  double times[] = {INFINITY, INFINITY, INFINITY};
  for (int turn = 0; turn < 15; ++turn) {
    const Times taken = time_steps(0.05, [&](std::size_t) {
      for (std::size_t call = 0; call < calls; ++call) sides[turn % 3]();
    });
    times[turn % 3] =
        std::min(times[turn % 3], 1e3 * taken.min_us / static_cast<double>(calls) / items);
  }
  std::printf("| %s | %.1f | %.1f | %.1f | **%.2f** | %.2f |%s\n", name, times[0], times[1],
              times[2], times[0] / times[1], times[0] / times[2],
              agrees ? "" : " THE RESULTS DIFFER");
  return agrees;
}

bool compare_all() {
  Policy acting{network(), {}, {}};
  Training learning{network(), {}, {}, {}};
  Recurrence recurring{};
  Chain multiplying{};
  Filter filtering{};
  [](auto&... values) { (fill(values), ...); }(acting.x, learning.x, learning.y, recurring.x,
                                               multiplying.x, filtering.motion, filtering.sensor);
  fill(recurring.w, 0.3);
  for (std::size_t i = 0; i < 16; i += 5) filtering.covariance[i] = 1;

  std::puts(
      "| problem | peer, ns | Function, ns | Session, ns | peer / Function | peer / Session |");
  std::puts("| --- | ---: | ---: | ---: | ---: | ---: |");
  bool agrees = compare<gd::capture(one_reprojection)>("reprojection", reprojections<1>(), 1000);
  agrees &= compare<gd::capture(many_reprojections)>("10,000 of them, each", reprojections<many>(),
                                                     1, many);
  agrees &= compare<gd::capture(policy)>("policy", acting, 1000);
  agrees &= compare<gd::capture(tiny)>("tiny", learning, 10);
  agrees &= compare<gd::capture(recurrence)>("recurrence", recurring, 100);
  agrees &= compare<gd::capture(chain)>("chain", multiplying, 1000);
  agrees &= compare<gd::capture(filter)>("filter", filtering, 1000);
  return agrees;
}

}  // namespace

int main() { return compare_all() ? 0 : 1; }
