#include "loops/passes.h"

#include <cstdio>
#include <cstdlib>

#include "loops/lower.h"
#include "loops/print_tree.h"
#include "loops/validate_tree.h"

namespace torch_ops {

Tree schedule(const Program& program, const Variant& variant, const Target& target,
              const std::vector<Pass>& passes, const Observer& observe) {
  const bool prints = std::getenv("TORCH_OPS_PRINT_PASSES") != nullptr;
  std::vector<Pass> all;
  for (const ProgramPass& pass : lowering_passes(variant, target)) {
    all.push_back({pass.first, [run = pass.second](Tree& tree) {
                     run(tree.program);
                     order_stores(tree.program);
                   }});
  }
  all.insert(all.end(), passes.begin(), passes.end());
  Tree tree{clone(program), variant, target};
  for (const auto& [name, run] : all) {
    run(tree);
    const std::string after = "after " + std::string(name);
    if (prints) std::fputs(("--- " + after + "\n" + describe(tree)).c_str(), stderr);
    try {
      if (prints || observe || name == all.back().name) validate(tree);
    } catch (const std::invalid_argument& error) {
      throw std::logic_error(after + ": " + error.what());
    }
    if (observe) observe(name, tree);
  }
  return tree;
}

}  // namespace torch_ops
