#include "hosts/torch/compiled_autograd.h"

#include <torch/csrc/dynamo/compiled_autograd.h>

#include <iomanip>
#include <sstream>

namespace torch_ops {
namespace {

namespace compiler = torch::dynamo::autograd;

// The graph holds a copy of the tape, so it serves only calls that agree on all of this.
std::string describe(const Tape& tape, const Mask& wanted) {
  std::ostringstream text;
  text << std::setprecision(17) << tape.call.function->key() << ' ' << tape.needed << ' ' << wanted
       << ' ' << tape.saved << ' ' << tape.device << c10::IntArrayRef(tape.call.inputs.lengths)
       << c10::IntArrayRef(tape.results.lengths);
  if (tape.rule != nullptr && tape.rule->function != nullptr) text << tape.rule->function->key();
  for (const c10::IValue& attribute : tape.call.attributes) text << ' ' << attribute;
  for (const TensorMeta& meta : tape.metas) text << meta.dtype << view_of(meta.shape);
  return text.str();
}

}  // namespace

void collect_for_compiler(compiler::CompiledNodeArgs& arguments, const Tape& tape,
                          const SavedVariables& saved, const Mask& wanted) {
  arguments.collect(digest(describe(tape, wanted)));
  const torch::autograd::SavedVariable* next = saved.data();
  for (size_t k = 0; k < tape.saved.size(); ++k) {
    if (tape.saved[k] == '1') arguments.collect(*next++, k >= tape.call.inputs.flat.size());
  }
}

std::vector<at::Tensor> record_for_compiler(compiler::SwapSavedVariables& swapper,
                                            torch::autograd::Node& node, const Tape& tape,
                                            SavedVariables& saved, const Mask& wanted,
                                            const std::vector<at::Tensor>& seeds) {
  swapper.before(saved);
  std::vector<c10::IValue> proxies;
  torch::autograd::SavedVariable* next = saved.data();
  for (const char is_saved : tape.saved) {
    const at::Tensor tensor = is_saved == '1' ? next++->unpack(node.getptr()) : at::Tensor();
    proxies.push_back(tensor.defined() ? c10::IValue(tensor) : c10::IValue());
  }
  const auto apply = [tape, wanted](const std::vector<at::Tensor>& result_gradients,
                                    const std::vector<c10::IValue>& values) {
    Tensors tensors;
    for (const c10::IValue& value : values) {
      tensors.push_back(value.isNone() ? at::Tensor() : value.toTensor());
    }
    return gradients(tape, tensors, result_gradients, wanted);
  };
  const bool is_python = tape.rule != nullptr && tape.rule->function == nullptr;
  const auto& python = compiler::getPyCompilerInterface();
  const std::string name =
      python->bind_function(swapper.get_py_compiler(), "torch_ops_backward", apply,
                            std::vector<at::TypePtr>(proxies.size(), at::OptionalType::ofTensor()),
                            /*is_custom_function=*/true, /*is_traceable=*/!is_python);
  using Metadata = std::vector<std::optional<torch::autograd::InputMetadata>>;
  std::vector<at::Tensor> results = python->call_function(
      swapper.get_py_compiler(), "apply_functional", name, seeds, proxies,
      compiler::IValuePacker<Metadata>::pack(compiler::get_input_metadata(node.next_edges())));
  swapper.after(saved);
  return results;
}

}  // namespace torch_ops
