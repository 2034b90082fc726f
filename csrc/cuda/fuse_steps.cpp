// A launch for each step takes microseconds. Where the channels are all of the state, each thread
// takes one of them through all the steps instead.
#include "cuda/passes.h"
#include "loops/access.h"
#include "loops/footprint.h"
#include "loops/steps/channels.h"

namespace torch_ops::cuda {

void fuse_steps(Tree& tree) {
  join_steps(tree, [](Channels channels) -> std::optional<Statement> {
    if (channels.other_axes > 0) return std::nullopt;
    Statement launch{Tasks{}, channels.variables};
    const auto footprints = footprints_of(channels.nests);
    for (Nest& nest : channels.nests) {
      // A team's order of terms is one that a single thread does not have.
      if (nest.order() > Order::Sequential) return std::nullopt;
      nest.outer = those(nest.outer, [&](Value loop) { return !contains(launch.variables, loop); });
      for (Write* write : writes_in(nest.leaves)) {
        const bool is_own = write->combine == Combine::Set ||
                            footprints.at(write->buffer).carrying(launch.variables).empty();
        write->mode = is_own ? Write::Mode::Update : Write::Mode::Merge;
      }
      launch.body.push_back(nest.phase());
    }
    return launch;
  });
}

}  // namespace torch_ops::cuda
