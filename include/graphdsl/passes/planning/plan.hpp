#pragma once

#include <graphdsl/passes/planning/arena.hpp>
#include <type_traits>

namespace graphdsl::detail::planning {

/// All that an executor needs besides the program.
struct Plan {
  Vec<Layout> layouts;
  Schedule schedule;
  Arena arena;

  constexpr i64 arena_bytes() const { return arena.frames[0].bytes; }
};

/// Without `fuse`, each node is a step of its own.
constexpr Plan make_plan(const ir::Program& program, bool fuse = true) {
  const Views views = find_views(program, fuse);
  Plan plan{views.layouts, write_steps(program, views, find_groups(program, views, fuse)), {}};
  plan.arena = plan_arena(program, plan.schedule, find_lives(program, plan.schedule));
  return plan;
}

/// The same during compilation, where each stage has its own budget of steps. A stage's arrays are
/// copied into a constant with room to spare, which the next stage borrows.
namespace staged {

template <auto Member, int Room>
struct Column;

template <class Result, class T, Vec<T> Result::*Member, int Room>
struct Column<Member, Room> {
  T items[Room + 1];
  int count;

  constexpr void fill(const Result& result) {
    count = (result.*Member).size();
    graphdsl::detail::copy_elements((result.*Member).data(), count, items);
  }
  constexpr void lend(Result& result) const { result.*Member = Vec<T>::borrow(items, count); }
};

template <class Result, class... Columns>
struct Table : Columns... {
  static constexpr Table of(const Result& result) {
    Table table{};
    (static_cast<Columns&>(table).fill(result), ...);
    return table;
  }
  constexpr Result view() const {
    Result result;
    (Columns::lend(result), ...);
    return result;
  }
};

template <class Result, auto... Members>
struct Fields {
  template <int Room>
  using Ample = Table<Result, Column<Members, Room>...>;
  template <const auto& Source>
  using Exact = Table<Result, Column<Members, (Source.view().*Members).size()>...>;
};

using ViewFields = Fields<Views, &Views::of_node, &Views::layouts, &Views::products>;
using LayoutFields = Fields<Views, &Views::layouts>;
using GroupFields = Fields<Groups, &Groups::heads, &Groups::members>;
using ScheduleFields = Fields<Schedule, &Schedule::steps, &Schedule::bodies, &Schedule::ports,
                              &Schedule::words, &Schedule::recipes>;
using LifeFields = Fields<Liveness, &Liveness::of_node>;
using ArenaFields = Fields<Arena, &Arena::homes, &Arena::frames>;

constexpr int room_for(const ir::Program& program) {
  int room = 8 * program.nodes.size() + program.operand_pool.size();
  for (const ir::Body& body : program.bodies) room += 2 + body.results.size();
  return room;
}

template <const ir::Program& P>
inline constexpr auto views = ViewFields::Ample<P.nodes.size()>::of(find_views(P));

template <const ir::Program& P>
inline constexpr auto groups =
    GroupFields::Ample<P.nodes.size() + P.bodies.size()>::of(find_groups(P, views<P>.view()));

template <const ir::Program& P>
inline constexpr auto schedule =
    ScheduleFields::Ample<room_for(P)>::of(write_steps(P, views<P>.view(), groups<P>.view()));

template <const ir::Program& P>
inline constexpr auto lives =
    LifeFields::Ample<P.nodes.size()>::of(find_lives(P, schedule<P>.view()));

template <const ir::Program& P>
inline constexpr auto arena = ArenaFields::Ample<P.nodes.size() + P.bodies.size()>::of(
    plan_arena(P, schedule<P>.view(), lives<P>.view()));

/// What reaches the binary has no room to spare.
template <class Kept, const auto& Source>
inline constexpr auto trimmed = Kept::template Exact<Source>::of(Source.view());

}  // namespace staged

template <const ir::Program& P>
inline constexpr Plan plan_of{
    staged::trimmed<staged::LayoutFields, staged::views<P>>.view().layouts,
    staged::trimmed<staged::ScheduleFields, staged::schedule<P>>.view(),
    staged::trimmed<staged::ArenaFields, staged::arena<P>>.view()};

}  // namespace graphdsl::detail::planning
