// An operator, or a derivative of a formula, as hosts other than PyTorch call it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <torch_ops/detail/host.h>

#include "definition/definition.h"
#include "runtime/formula_kernels.h"
#include "signature/bind.h"

namespace torch_ops::hosts {

using detail::Host;
using detail::HostError;
using detail::PartialShape;

// A derivative takes all the inputs of its parent and then one gradient for each of the parent's
// outputs, even those that it does not read. So every call starts with the operator's own inputs,
// and is bound from them alone: a graph need not carry sizes from one node to the next.
class Operation final : public detail::Operation {
 public:
  // `derivative` is a stored path, empty for the operator itself.
  Operation(Definition::Pointer definition, const std::string& derivative);

  void run(Host& host, const std::vector<torch_ops_tensor>& inputs,
           const std::vector<torch_ops_attribute>& attributes) const override;

  std::vector<PartialShape> output_shapes(
      const std::vector<PartialShape>& inputs, const std::vector<bool>& present,
      const std::vector<std::optional<int64_t>>& integers) const override;

  // The derivative that gives those of the `needed` gradients that are not always zero, from the
  // gradients of the `present` outputs. Null if that is none of them.
  std::shared_ptr<Operation> vjp(const std::vector<bool>& needed,
                                 const std::vector<bool>& present) const;

  const Definition::Pointer& definition() const { return definition_; }
  const Routine* routine() const { return routine_; }          // null unless it is a formula
  const FormulaKernels& kernels() const { return *kernels_; }  // of a formula
  bool is_derivative() const { return routine_ != nullptr && routine_->parent() != nullptr; }
  const std::vector<int>& places() const { return places_; }  // of the routine's inputs, among ours
  const std::vector<int>& targets() const { return targets_; }  // whose gradient each output is

  // Runs `function`, and turns a fault of the call into a HostError that names the operator.
  template <class Function>
  auto located(const Function& function) const {
    try {
      return function();
    } catch (const HostError& error) {
      throw HostError(error.kind, definition_->located(error.what()));
    } catch (const DTypeError& error) {
      throw HostError(HostError::Kind::DType, definition_->located(error.what()));
    } catch (const CallError& error) {
      throw HostError(HostError::Kind::Shape, definition_->located(error.what()));
    }
  }

 private:
  void descend_to(const Routine& routine);
  void check_counts(size_t inputs, size_t attributes) const;
  void check_presence(const std::vector<bool>& present) const;
  void check_gradients(const std::vector<torch_ops_tensor>& inputs,
                       const Binding<int64_t>& binding) const;

  Definition::Pointer definition_;
  const Routine* routine_ = nullptr;
  const FormulaKernels* kernels_ = nullptr;
  std::vector<int> places_;
  std::vector<int> targets_;
  // For each input and output, which of the operator's inputs, then outputs, has its shape.
  std::vector<int> input_models_;
  std::vector<int> output_models_;
};

// A detail::OpenOperation.
std::shared_ptr<const detail::Operation> open_operation(const std::string& definition,
                                                        const std::string& derivative);

}  // namespace torch_ops::hosts
