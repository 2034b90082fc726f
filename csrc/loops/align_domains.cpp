// A batch normalisation sums over [channel, sample, k] and writes over [sample, channel, k]. Loops
// can only be shared once both are in one order.
#include <algorithm>

#include "ir/affine.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {

void align_domains(Program& program) {
  // The first order seen, by the last extent and the set of the others.
  std::map<std::pair<Value, Values>, Values> orders;
  for (Store& store : program.stores) {
    if (is_assignment(program, store)) {  // in the order of its buffer
      const auto is_loop = [](Value index) { return index.kind() == Kind::Variable; };
      std::copy_if(store.indices.begin(), store.indices.end(), store.domain.begin(), is_loop);
      store = number_domain(store);
    }
    if (store.has_fixed_order()) continue;
    Values& domain = store.domain;
    if (domain.size() < 3 || !std::all_of(domain.begin(), domain.end(), is_axis)) continue;
    Values extents;
    std::transform(domain.begin(), domain.end() - 1, std::back_inserter(extents),
                   [](Value variable) { return variable[1]; });
    Values sorted = extents;
    std::sort(sorted.begin(), sorted.end());
    if (std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) continue;

    const Values& order = orders.try_emplace({domain.back()[1], sorted}, extents).first->second;
    if (order == extents) continue;
    const auto place = [&order](Value v) { return std::find(order.begin(), order.end(), v[1]); };
    std::sort(domain.begin(), domain.end() - 1,
              [&](Value a, Value b) { return place(a) < place(b); });
    store = number_domain(store);
  }
}

}  // namespace torch_ops
