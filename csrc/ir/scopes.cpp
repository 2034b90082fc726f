#include "ir/scopes.h"

#include <tuple>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"
#include "ir/print.h"

namespace torch_ops {
namespace {

// What runs as one in a scope: a loop, or the stores of one buffer, or one check.
struct Item {
  int64_t loop = kTop;
  std::vector<Store> stores;
  std::set<int64_t> loaded;
  std::set<int64_t> written;  // memory
  int level = 0;
};

std::vector<Item> items_of(const Program& program, int64_t scope, std::vector<Store> stores) {
  std::vector<Item> items;
  std::map<std::pair<int64_t, int64_t>, size_t> places;
  for (Store& store : stores) {
    const bool is_own = store.scope == scope;
    const int64_t loop = is_own ? kTop : loops_between(program, scope, store.scope).back();
    const auto place = places.try_emplace({loop, is_own ? store.buffer : 0}, items.size()).first;
    const bool is_new = place->second == items.size() || (is_own && store.is_check());
    Item& item = is_new ? items.emplace_back() : items[place->second];
    item.loop = loop;
    for (const Value load : loads_of(store)) item.loaded.insert(load.integer());
    if (!store.is_check()) item.written.insert(memory_of(program, store.buffer));
    item.stores.push_back(std::move(store));
  }
  return items;
}

Edges dependences(const Program& program, int64_t scope, const std::vector<Item>& items) {
  std::map<int64_t, std::vector<size_t>> writers;
  for (size_t k = 0; k < items.size(); ++k) {
    for (const int64_t memory : items[k].written) writers[memory].push_back(k);
  }
  Edges earlier(items.size());
  for (size_t k = 0; k < items.size(); ++k) {
    for (const int64_t id : items[k].loaded) {
      const Buffer& buffer = program.buffers[id];
      const Shows shows = encloses(program, buffer.scope, scope) ? buffer.shows : Shows::Current;
      for (const size_t writer : writers[memory_of(program, id)]) {
        if (writer != k && shows == Shows::Current) earlier[k].insert(writer);
        if (writer != k && shows == Shows::StartOfStep) earlier[writer].insert(k);
      }
    }
    // A ring gets its first slots before the loop that overwrites them.
    for (const int64_t memory : items[k].written) {
      const Buffer& ring = program.buffers[memory];
      if (items[k].loop == kTop || !ring.slots || ring.scope != scope) continue;
      for (const size_t writer : writers[memory]) {
        if (items[writer].loop == kTop) earlier[k].insert(writer);
      }
    }
  }
  return earlier;
}

void append_in_order(const Program& program, int64_t scope, std::vector<Store> stores,
                     std::vector<Store>& ordered) {
  std::vector<Item> items = items_of(program, scope, std::move(stores));
  const Edges earlier = dependences(program, scope, items);
  for (const std::vector<size_t>& component : components(earlier)) {
    if (component.size() > 1) {
      Program circle = program;
      circle.stores.clear();
      for (const size_t k : component)
        circle.stores.insert(circle.stores.end(), items[k].stores.begin(), items[k].stores.end());
      throw std::logic_error("these stores wait for each other:\n" + describe(circle));
    }
    Item& item = items[component[0]];
    for (const size_t other : earlier[component[0]]) {
      item.level = std::max(item.level, items[other].level + 1);
    }
  }
  std::stable_sort(items.begin(), items.end(), [](const Item& a, const Item& b) {
    return std::tie(a.level, a.loop, a.stores[0].buffer) <
           std::tie(b.level, b.loop, b.stores[0].buffer);
  });
  for (Item& item : items) {
    if (item.loop == kTop) {
      ordered.insert(ordered.end(), item.stores.begin(), item.stores.end());
    } else {
      append_in_order(program, item.loop, std::move(item.stores), ordered);
    }
  }
}

}  // namespace

bool encloses(const Program& program, int64_t outer, int64_t inner) {
  while (inner != outer && inner != kTop) inner = program.loops[inner].parent;
  return inner == outer;
}

std::vector<int64_t> loops_between(const Program& program, int64_t outer, int64_t inner) {
  std::vector<int64_t> loops;
  for (; inner != outer; inner = program.loops.at(inner).parent) loops.push_back(inner);
  return loops;
}

bool has_segments(const Program& program, int64_t loop) {
  return std::any_of(program.loops.begin(), program.loops.end(), [=](const StepLoop& inner) {
    return inner.is_segment && inner.parent == loop;
  });
}

Value tile_length(Value longest, Value length) {
  return apply(Prim::Opaque, {apply(Prim::Minimum, {longest, apply(Prim::Opaque, {length})})});
}

Values longest_extents(Values extents) {
  for (Value& extent : extents) extent = is_of_tile(extent) ? extent[0][0] : extent;
  return extents;
}

int64_t spread_loop(const Program& program, int64_t scope) {
  while (scope != kTop && !program.loops[scope].is_spread) scope = program.loops[scope].parent;
  return scope;
}

int64_t scope_of(const Program& program, Value value) {
  int64_t scope = kTop;
  if (program.loops.empty()) return scope;
  for (const Value node : topological({value})) {
    int64_t own = node.kind() == Kind::Step ? node.integer() : kTop;
    if (node.kind() == Kind::Load) own = program.buffers[node.integer()].scope;
    if (encloses(program, scope, own)) scope = own;
  }
  return scope;
}

int64_t memory_of(const Program& program, int64_t buffer) {
  const int64_t memory = program.buffers[buffer].memory;
  return memory == kNoBuffer ? buffer : memory;
}

bool shares_memory(const Program& program, int64_t buffer) {
  return !program.loops.empty() &&
         (program.buffers[buffer].is_view() ||
          std::any_of(program.buffers.begin(), program.buffers.end(),
                      [=](const Buffer& other) { return other.memory == buffer; }));
}

Value slot_of(const Program& program, int64_t view) {
  const Buffer& buffer = program.buffers[view];
  if (!buffer.step) return program.graph->integer(0);
  return apply(Prim::FloorMod, {buffer.step, program.buffers[buffer.memory].slots});
}

void order_by_scopes(Program& program) {
  std::vector<Store> ordered;
  append_in_order(program, kTop, std::move(program.stores), ordered);
  program.stores = std::move(ordered);
}

}  // namespace torch_ops
