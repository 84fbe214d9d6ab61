#pragma once

#include <graphdsl/runtime/any_session.hpp>
#include <graphdsl/runtime/compile.hpp>
#include <graphdsl/runtime/results.hpp>

namespace graphdsl {
namespace detail {

template <class Program, class Found, class... Bindings>
struct ResultsFor;
template <class Program, int... Fetched>
struct ResultsFor<Program, std::integer_sequence<int, Fetched...>>
    : std::type_identity<Results<Program, Fetched...>> {};
template <class Program, int... Fetched, class First, class... Rest>
struct ResultsFor<Program, std::integer_sequence<int, Fetched...>, First, Rest...>
    : ResultsFor<
          Program,
          std::conditional_t<First::is_fetch,
                             std::integer_sequence<int, Fetched...,
                                                   Program::graph().find(Program::graph().outputs,
                                                                         First::static_name)>,
                             std::integer_sequence<int, Fetched...>>,
          Rest...> {};

/// What sessions of captured and of built programs have in common.
template <class Program, class E>
class SessionOn : public AnySession {
  static_assert(Executor<E>,
                "graphdsl: an executor needs compile(program), giving a gd::Executable");
  using Compiler = typename CompilerFor<E, Program>::type;
  using Result = typename Compiler::Result;
  using Core = CompiledCore<Result, Compiler::folds>;

 public:
  SessionOn(const Program& program, const E& executor, const SessionOptions& options)
      : AnySession{open_core<Result, Compiler::folds>(AsRunBy<E, Program>::graph(program), executor,
                                                      &Compiler::compile, options,
                                                      core_of(options.share))} {}

  /// What the executor compiled, for its profile or report. Not to be used during a run.
  auto& executable() const { return static_cast<Core&>(core()).executable(); }
};

}  // namespace detail

/// A program on an executor, with its variables. It is open when constructed.
/// With a captured program, names are checked and values are typed during compilation.
template <class Program, class E = cpu::Executor>
class Session : public detail::SessionOn<Program, E> {
 public:
  static constexpr bool has_typed_names = true;

  explicit Session(const Program& program, const SessionOptions& options = {})
      : Session{program, E{}, options} {}
  Session(const Program& program, const E& executor, const SessionOptions& options = {})
      : Session::SessionOn{program, executor, options} {}

  /// Takes a `feed` for each input, and a `fetch` for any output.
  template <detail::Bound... Bindings>
  auto run(Bindings&&... bindings) {
    using Check = detail::RunCheck<Program, std::remove_cvref_t<Bindings>...>;
    if constexpr (!(detail::NamedInType<Bindings> && ...)) {
      return AnySession::run(bindings...);
    } else if constexpr (Check::verdict.failed) {
      refuse(detail::Reason<Check>{});
      return detail::AfterRefusal<AnyResults>{};
    } else {
      typename detail::ResultsFor<typename detail::AsRunBy<E, Program>::Typed,
                                  std::integer_sequence<int>,
                                  std::remove_cvref_t<Bindings>...>::type results;
      detail::SessionCore& core = this->core();
      const auto turn = core.lock();
      detail::RunBuffers& buffers = core.start_run();
      (bind_typed(buffers, bindings), ...);
      results.receive(buffers, typename decltype(results)::Outputs{});
      core.finish_run();
      (this->deliver(buffers, bindings), ...);
      return results;
    }
  }
  GRAPHDSL_ON_DEMAND AnyResults run(const NamedTensors& inputs) { return AnySession::run(inputs); }

  using AnySession::get;
  using AnySession::set;

  /// A copy of a variable or a named constant: a number for rank 0, and otherwise an xt::xtensor.
  template <Name N>
  auto get() const {
    const auto turn = this->core().lock();
    return copy_of<N>();
  }
  /// A tuple of several, as they were at one moment.
  template <Name First, Name Second, Name... Rest>
  auto get() const {
    const auto turn = this->core().lock();
    return std::tuple{copy_of<First>(), copy_of<Second>(), copy_of<Rest>()...};
  }

  template <Name N, class Data>
  auto set(Data&& data) {
    using Lookup = detail::VariableLookup<Program, N>;
    if constexpr (Lookup::verdict.failed) refuse(detail::Reason<Lookup>{});
    AnySession::set(N, data);
  }
  template <Name N, class T>
  auto set(std::initializer_list<T> list) {
    set<N>(std::vector<T>(list));
  }

 private:
  template <Name N>
  auto copy_of() const {
    using Lookup = detail::VariableLookup<Program, N>;
    if constexpr (Lookup::verdict.failed) {
      refuse(detail::Reason<Lookup>{});
      return detail::FirstRefusal<Lookup>{}.spoilt;
    } else {
      constexpr TensorType type =
          Program::graph().types[Program::graph().variables[Lookup::index].type];
      return detail::Host<type>::from(this->value_of(Lookup::index));
    }
  }

  template <class Binding>
  static void bind_typed(detail::RunBuffers& buffers, Binding& binding) {
    constexpr const ir::Program& program = Program::graph();
    constexpr int index =
        program.find(Binding::is_fetch ? program.outputs : program.inputs, Binding::static_name);
    if constexpr (Binding::is_fetch) {
      buffers.fetch(index, binding.data);
    } else {
      buffers.feed(index, binding.data);
    }
  }
};

template <class E>
class Session<Built, E> : public detail::SessionOn<Built, E> {
 public:
  explicit Session(const Built& program, const SessionOptions& options = {})
      : Session{program, E{}, options} {}
  Session(const Built& program, const E& executor, const SessionOptions& options = {})
      : Session::SessionOn{program, executor, options} {}
};

/// Accepts any use, since the program's error has been reported.
template <class E>
class Session<detail::InvalidProgram, E> : public detail::AfterRefusal<AnySession> {
 public:
  explicit Session(detail::InvalidProgram, const SessionOptions& = {}) {}
  Session(detail::InvalidProgram, const E&, const SessionOptions& = {}) {}

  detail::AfterRefusal<AnyResults> run(const auto&...) { return {}; }
  using AnySession::set;
  template <Name N>
  void set(const auto&) {}
  template <Name N, class T>
  void set(std::initializer_list<T>) {}
};

template <class Program>
Session(Program, SessionOptions = {}) -> Session<Program>;
template <class Program, Executor E>
Session(Program, E, SessionOptions = {}) -> Session<Program, E>;

}  // namespace graphdsl
