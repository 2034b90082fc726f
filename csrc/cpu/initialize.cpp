#include <algorithm>

#include "cpu/plan.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

struct Writer {
  const Region* region;
  Nest* nest;
};

bool writes_plane_once(const Program& program, const Writer& writer, const Store& store) {
  const Region& region = *writer.region;
  const auto is_indexed = [&store](Value loop) { return any_uses(store.indices, loop); };
  // Scratch starts afresh in every row, so each row must fill it alone.
  const bool rows_fit = region.scratch.count(store.buffer) != 0
                            ? std::none_of(region.rows.begin(), region.rows.end(), is_indexed)
                            : std::all_of(region.rows.begin(), region.rows.end(), is_indexed);
  return fills_plane(program, store) && rows_fit &&
         (!region.is_split || is_indexed(writer.nest->vector)) &&
         sums_in_registers(store, writer.nest->loops());
}

// How many of the first writers together write every element exactly once; 0 if they do not.
size_t covering_writers(const Program& program, int64_t buffer,
                        const std::vector<Writer>& writers) {
  std::set<Plane> planes;
  for (size_t count = 0; count < writers.size();) {
    const Writer& writer = writers[count++];
    for (const Store& store : writer.nest->stores) {
      if (store.buffer != buffer) continue;
      const Plane plane = plane_of(store.indices);
      if (!writes_plane_once(program, writer, store) ||
          (!planes.empty() && !have_same_axes(plane, *planes.begin())) ||
          !planes.insert(plane).second) {
        return 0;
      }
    }
    if (plane_count(program.buffers[buffer], *planes.begin()) ==
        static_cast<int64_t>(planes.size())) {
      return count;
    }
  }
  return 0;
}

}  // namespace

void initialize(Plan& plan) {
  std::map<int64_t, std::vector<Writer>> writers;
  for (Region& region : plan.regions) {
    for (Nest& nest : region.nests) {
      for (const Store& store : nest.stores) {
        if (store.is_check()) continue;
        std::vector<Writer>& own = writers[store.buffer];
        if (own.empty() || own.back().nest != &nest) own.push_back({&region, &nest});
      }
    }
  }
  for (const auto& [buffer, own] : writers) {
    const size_t covering = covering_writers(plan.program, buffer, own);
    if (covering == 0) own[0].nest->clears.insert(buffer);
    for (size_t k = 0; k < covering; ++k) own[k].nest->overwrites.insert(buffer);
  }
}

}  // namespace torch_ops
