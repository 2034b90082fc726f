#include "loops/products/spell_product.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "signature/dtype.h"

namespace torch_ops {
namespace {

std::string spell_dtype(torch_ops_dtype dtype) {
  std::string name(dtype_name(dtype));
  std::transform(name.begin(), name.end(), name.begin(),
                 [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
  return "TORCH_OPS_" + name;
}

}  // namespace

std::string spell_product(const Tree& tree, const Statement& statement, const Glossary& glossary,
                          const std::function<std::string(Value)>& spell,
                          const std::string& on_nan) {
  Graph& graph = *tree.program.graph;
  const Write& write = *statement.body[0].as<Write>();
  const Values& loops = statement.variables;
  const auto list = [&](const Values& values) {
    std::vector<std::string> spelled;
    for (const Value value : values) spelled.push_back(spell(value));
    return "{" + join(spelled) + "}";
  };
  ValueMap first_point;
  for (const Value loop : loops) first_point[loop] = graph.integer(0);

  std::vector<std::string> strides, matrices;
  const auto add_matrix = [&](int64_t buffer, const Values& indices) {
    const Values& shape = tree.program.buffers[buffer].shape;
    Values own;
    for (const Value loop : loops) {
      Values steps;
      for (const Value index : indices) steps.push_back(graph.integer(slope(index, loop).value()));
      own.push_back(flat_offset(graph, steps, shape));
    }
    matrices.push_back("{" +
                       join({glossary.buffers[buffer],
                             spell_dtype(stored_dtype(tree.program, tree.variant, buffer)),
                             spell(flat_offset(graph, substitute(indices, first_point), shape)),
                             "strides[" + std::to_string(strides.size()) + "]"}) +
                       "}");
    strides.push_back(list(own));
  };
  add_matrix(write.buffer, write.indices);
  for (const Value operand : write.value.operands())
    add_matrix(operand.integer(), operand.operands());

  const std::string rank = std::to_string(loops.size());
  return (write.guard.is_constant(1) ? "" : "if (" + spell(write.guard) + ") ") +
         "{\nconst int64_t extents[] = " + list(extents_of(loops)) + ";\nconst int64_t strides[][" +
         rank + "] = {" + join(strides) + "};\nconst torch_ops_product product = {" +
         join({rank, "extents", join(matrices), spell_dtype(tree.variant.compute),
               write.mode == Write::Mode::First ? "0" : "1", write.is_half_guarded ? "1" : "0"}) +
         "};\nconst torch_ops_outcome outcome = call->multiply(call, &product);\n"
         "if (outcome == TORCH_OPS_FAILED) return;\n" +
         (write.is_half_guarded ? "if (outcome == TORCH_OPS_HAS_NAN) " + on_nan + "\n" : "") +
         "}\n";
}

}  // namespace torch_ops
