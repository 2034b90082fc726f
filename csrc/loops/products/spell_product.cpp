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

std::vector<Matrix> matrices_of(const Program& program, const Statement& product) {
  Graph& graph = *program.graph;
  const Write& write = *product.body[0].as<Write>();
  ValueMap first_point;
  for (const Value loop : product.variables) first_point[loop] = graph.integer(0);
  std::vector<Matrix> matrices;
  for (const Value element :
       {program.load(write.buffer, write.indices), write.value[0], write.value[1]}) {
    const Values& indices = element.operands();
    const Values& shape = program.buffers[element.integer()].shape;
    Values strides;
    for (const Value loop : product.variables) {
      Values steps;
      for (const Value index : indices) steps.push_back(graph.integer(slope(index, loop).value()));
      strides.push_back(flat_offset(graph, steps, shape));
    }
    const Value offset = flat_offset(graph, substitute(indices, first_point), shape);
    matrices.push_back({element.integer(), offset, strides});
  }
  return matrices;
}

std::string spell_product(const Tree& tree, const Statement& statement, const Glossary& glossary,
                          const std::function<std::string(Value)>& spell,
                          const std::string& on_nan) {
  const Write& write = *statement.body[0].as<Write>();
  const Values& loops = statement.variables;
  const auto list = [&](const Values& values) {
    std::vector<std::string> spelled;
    for (const Value value : values) spelled.push_back(spell(value));
    return "{" + join(spelled) + "}";
  };
  std::vector<std::string> strides, matrices;
  for (const Matrix& matrix : matrices_of(tree.program, statement)) {
    matrices.push_back(
        "{" +
        join({glossary.buffers[matrix.buffer],
              spell_dtype(stored_dtype(tree.program, tree.variant, matrix.buffer)),
              spell(matrix.offset), "strides[" + std::to_string(strides.size()) + "]"}) +
        "}");
    strides.push_back(list(matrix.strides));
  }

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
