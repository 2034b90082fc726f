// Loops of steps, which only a lowered program has. A *scope* is one of them, or kTop.
//
// Stores and statements stay in flat lists, and each names its scope. Neighbours whose scopes lie
// within one loop are that loop's body.
#pragma once

#include <algorithm>

#include "ir/program.h"

namespace torch_ops {

// Whether `inner` is `outer` or lies within it.
bool encloses(const Program& program, int64_t outer, int64_t inner);

// The loops from `inner` outwards that lie within `outer`.
std::vector<int64_t> loops_between(const Program& program, int64_t outer, int64_t inner);

// Whether the loop's steps are the segments of those within it.
bool has_segments(const Program& program, int64_t loop);

// The length of the current tile, which a loop's buffers may have as an extent: `length`, but no
// more than `longest`, which uses no step.
Value tile_length(Value longest, Value length);
// The extents with each tile at its longest.
Values longest_extents(Values extents);

// The loop around `scope` whose tiles are spread over the threads; kTop if there is none.
int64_t spread_loop(const Program& program, int64_t scope);

// The outermost scope in which `value` can be computed.
int64_t scope_of(const Program& program, Value value);

// The buffer that owns the memory: a view's, or else the buffer itself.
int64_t memory_of(const Program& program, int64_t buffer);

// Whether it is a view or has one. Passes see only some of the uses of such a buffer.
bool shares_memory(const Program& program, int64_t buffer);

// The slot of its ring that a view shows.
Value slot_of(const Program& program, int64_t view);

// Puts the stores of a program with loops in a running order, in which each loop's are together.
void order_by_scopes(Program& program);

// Calls `visit(item)` for each item of `scope` itself, and `repeat(loop, body)` for each loop in
// it, where `body()` goes on likewise with that loop's items.
template <class Iterator, class Visit, class Repeat>
void follow_scopes(const Program& program, int64_t scope, Iterator first, Iterator last,
                   const Visit& visit, const Repeat& repeat) {
  while (first != last) {
    if (first->scope == scope) {
      visit(*first++);
      continue;
    }
    const int64_t loop = loops_between(program, scope, first->scope).back();
    const Iterator end = std::find_if_not(
        first, last, [&](const auto& item) { return encloses(program, loop, item.scope); });
    repeat(loop,
           std::function<void()>([&] { follow_scopes(program, loop, first, end, visit, repeat); }));
    first = end;
  }
}

}  // namespace torch_ops
