#include "hosts/torch/autograd.h"

#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <mutex>

#include "hosts/torch/compat.h"
#include "hosts/torch/compiled_autograd.h"
#include "hosts/torch/gradients.h"

namespace torch_ops {
namespace {

using torch::autograd::Edge;
using torch::autograd::edge_list;
using torch::autograd::SavedVariable;
using torch::autograd::variable_list;

bool requires_grad(const at::Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }
bool has_tangent(const at::Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(0).defined();
}
bool can_have_gradient(const at::Tensor& tensor) {
  return tensor.defined() && is_differentiable(tensor.scalar_type());
}

template <class Test>
bool any_tensor(const TensorLists& tensors, const Test& test) {
  return std::any_of(tensors.flat.begin(), tensors.flat.end(), test);
}

void attach(at::TensorList results, const compat::NodePointer<torch::autograd::Node>& node) {
  for (const at::Tensor& result : results) {
    if (can_have_gradient(result)) {
      torch::autograd::impl::set_gradient_edge(result, {node, node->add_input_metadata(result)});
    } else {
      node->add_input_metadata(torch::autograd::Node::undefined_input());
    }
  }
}

// Ties a gradient that is constant to the inputs, so that its own gradient is zero and no error.
class VanishingNode final : public compat::Node {
 public:
  using compat::Node::Node;

  static void tie(const variable_list& gradients, const edge_list& edges) {
    if (!at::GradMode::is_enabled() || !are_plain(gradients)) return;
    for (const at::Tensor& gradient : gradients) {
      if (!gradient.defined() || gradient.requires_grad()) continue;
      const auto node = compat::make_node<VanishingNode>(edge_list(edges));
      attach(gradient, node);
      compat::announce_node(node);
    }
  }

  std::string name() const override { return "torch_ops::vanishing_backward"; }

 private:
  variable_list apply(variable_list&& seeds) override {
    variable_list zeros(num_outputs());
    for (size_t k = 0; seeds[0].defined() && k < zeros.size(); ++k) {
      if (!task_should_compute_output(k)) continue;
      zeros[k] = next_edge(k).function->input_metadata(next_edge(k).input_nr).zeros_like();
    }
    tie(zeros, next_edges());
    return zeros;
  }
};

class CallNode final : public compat::Node {
 public:
  CallNode(const Call& call, const TensorLists& results, Mask needed, edge_list&& edges)
      : compat::Node(std::move(edges)), tape_(call, results, std::move(needed)) {}

  // Outputs can be saved only once they are attached.
  void save(const Tensors& inputs, const Tensors& results) {
    for (size_t k = 0; k < tape_.saved.size(); ++k) {
      if (tape_.saved[k] == '0') continue;
      const bool is_output = k >= inputs.size();
      saved_.emplace_back(is_output ? results[k - inputs.size()] : inputs[k], is_output);
    }
  }

  void save(Residuals residuals) {
    saving_ = std::make_unique<Saving>(std::move(residuals.saving));
    for (const at::Tensor& tensor : residuals.tensors) residuals_.emplace_back(tensor, false);
  }

  std::string name() const override { return tape_.call.function->name() + "_backward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (SavedVariable& variable : saved_) variable.reset_data();
    residuals_.clear();
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& arguments) const override {
    collect_for_compiler(arguments, tape_, saved_, wanted());
  }

  variable_list apply_with_saved(const variable_list& seeds,
                                 torch::dynamo::autograd::SwapSavedVariables& swapper) override {
    return record_for_compiler(swapper, *this, tape_, saved_, wanted(), seeds);
  }

 private:
  variable_list apply(variable_list&& seeds) override {
    std::optional<Residuals> residuals = unpack_residuals();
    variable_list results =
        gradients(tape_, unpack(), seeds, wanted(), residuals ? &*residuals : nullptr);
    if (tape_.rule == nullptr) VanishingNode::tie(results, next_edges());
    return results;
  }

  Mask wanted() const {
    Mask mask;
    for (size_t k = 0; k < num_outputs(); ++k) mask += task_should_compute_output(k) ? '1' : '0';
    return mask;
  }

  Tensors unpack() {
    const std::lock_guard lock(mutex_);
    Tensors tensors(tape_.saved.size());
    const SavedVariable* next = saved_.data();
    for (size_t k = 0; k < tensors.size(); ++k) {
      if (tape_.saved[k] == '0') continue;
      try {
        tensors[k] = next++->unpack(getptr());
      } catch (const c10::Error&) {
        // A spare input may have been changed in place since, and is then left out.
        if (k >= tape_.spare.size() || tape_.spare[k] == '0') throw;
      }
    }
    return tensors;
  }

  // A hook may have packed them into something that is no longer their bytes.
  std::optional<Residuals> unpack_residuals() {
    const std::lock_guard lock(mutex_);
    if (residuals_.empty()) return std::nullopt;
    Residuals residuals{*saving_};
    for (const SavedVariable& variable : residuals_) {
      const at::Tensor& tensor = residuals.tensors.emplace_back(variable.unpack(getptr()));
      if (!tensor.defined() || !are_plain(tensor) || tensor.scalar_type() != at::kByte ||
          tensor.device() != tape_.device || !tensor.is_contiguous() ||
          tensor.storage_offset() != 0)
        return std::nullopt;
    }
    return residuals;
  }

  const Tape tape_;
  SavedVariables saved_;
  std::unique_ptr<const Saving> saving_;
  std::vector<SavedVariable> residuals_;
};

// The inputs for whose gradients the call should save residuals; empty if it should not.
Mask wanting_residuals(const Call& call) {
  const Function& function = *call.function;
  if (!function.has_derived_gradient() || function.is_derivative()) return {};
  Mask needed;
  for (const at::Tensor& input : call.inputs.flat) needed += requires_grad(input) ? '1' : '0';
  needed = intersection(needed, function.routine()->real_inputs());
  return has_any(needed) && function.formula_kernels().has_residuals(needed) ? needed : Mask();
}

void record(const Call& call, const TensorLists& results, Residuals* saved) {
  Mask needed;
  edge_list edges;
  edges.reserve(call.inputs.flat.size());
  for (const at::Tensor& input : call.inputs.flat) {
    needed += requires_grad(input) ? '1' : '0';
    edges.push_back(requires_grad(input) ? torch::autograd::impl::gradient_edge(input) : Edge());
  }
  const auto node = compat::make_node<CallNode>(call, results, std::move(needed), std::move(edges));
  attach(results.flat, node);
  node->save(call.inputs.flat, results.flat);
  if (saved != nullptr) node->save(std::move(*saved));
  compat::announce_node(node);
}

void push_tangents(const Call& call, const TensorLists& results) {
  if (!call.function->has_derived_gradient()) {
    raise(*call.function,
          "it has no forward-mode derivative, which only formulas without register_backward have; "
          "use reverse mode, as in torch.func.vjp or jacrev");
  }
  Call primal = call;
  Tensors seeds;
  for (at::Tensor& input : primal.inputs.flat) {
    seeds.push_back(input.defined() ? input._fw_grad(0) : at::Tensor());
    if (seeds.back().defined()) input = input._fw_primal(0);
  }
  const std::vector<at::Tensor> found = tangents(primal, results, seeds);
  for (size_t k = 0; k < found.size(); ++k) {
    if (found[k].defined()) results.flat[k]._set_fw_grad(found[k], 0, /*is_inplace_op=*/false);
  }
}

bool is_recorded(const Call& call) {
  return at::GradMode::is_enabled() && any_tensor(call.inputs, requires_grad);
}

}  // namespace

bool needs_autograd(const Call& call) {
  return is_recorded(call) || any_tensor(call.inputs, has_tangent);
}

TensorLists differentiate(Call& call, c10::function_ref<TensorLists(Call&)> compute) {
  std::unique_ptr<Residuals> residuals;
  if (Mask needed = is_recorded(call) ? wanting_residuals(call) : Mask(); !needed.empty()) {
    residuals = std::make_unique<Residuals>(Residuals{{std::move(needed)}});
    call.residuals = residuals.get();
  }
  TensorLists results = compute(call);
  call.residuals = nullptr;
  if (!needs_autograd(call) || !any_tensor(results, can_have_gradient)) return results;
  bind(call);
  if (is_recorded(call)) record(call, results, residuals.get());
  if (any_tensor(call.inputs, has_tangent)) push_tangents(call, results);
  return results;
}

}  // namespace torch_ops
