// Divides a lowered program into kernel launches, and each launch's loops among threads.
#pragma once

#include <vector>

#include "compiler/ir/program.h"

namespace torch_ops::cuda {

enum class Write : uint8_t {
  Assign,  // the first write to each element of a plane, which needs no fill before it
  Update,  // no other thread of the launch touches the element
  Atomic,
};

struct PlannedStore {
  Store store;
  Write write = Write::Update;
};

// A thread, or a team of them, takes each point. Within it a team shares out `spread`, and each
// thread runs `serial`. The three together are the stores' domain.
struct Launch {
  Values points;  // with bounds that the host knows; neighbouring threads differ in the last
  Values spread;  // the same, or else one variable with any bounds
  Values serial;
  bool reduces = false;         // stores once for each point, rather than in the innermost loop
  bool terms_fastest = false;   // memory is contiguous along `spread`, not along `points`
  bool checks_on_host = false;  // its stores are checks that read no data
  int unroll = 1;               // how many points a thread takes at a time, if nothing is spread
  std::vector<PlannedStore> stores;
  std::vector<int64_t> filled;  // the buffers that must hold their identity first
};

Values roots_of(const Launch& launch);

// Whether the host can compute the value before any kernel runs, and with the device's bits.
bool is_uniform(Value value);
bool has_uniform_bounds(Value variable);

// The launches in running order. Buffers that no store reaches are left to the caller.
std::vector<Launch> plan_launches(const Program& program);

// Turns `for i, for k in [0, i + 1): g[k] += v` into a guarded loop over all of g's axis, so that
// each element has one writer and needs no atomics.
void square_triangles(Program& program);

}  // namespace torch_ops::cuda
