// What a call runs: one definition of an operator, or a derivative of it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "definition/definition.h"
#include "definition/kernel_spec.h"
#include "runtime/formula_kernels.h"
#include "runtime/growing.h"
#include "signature/backward.h"

namespace torch_ops {

class Function;

// A registered backward, matched with its forward.
struct Rule {
  const Function* function = nullptr;  // null if it is a Python function
  std::vector<BackwardArgument> arguments;
  std::string problem;  // if not empty, why there is no gradient

  bool takes(BackwardArgument::Kind kind, size_t index) const;
};

// Matches `forward`'s backward, which is the operator `backward` or else a Python function whose
// BackwardRule is named "digest(first,second)". Throws std::invalid_argument.
std::vector<BackwardArgument> match_rule(const Definition& forward, const Definition* backward);

// Lives as long as the process, so an autograd graph can outlast any redefinition.
class Function {
 public:
  static const Function& of(const Definition::Pointer& definition);
  static const Function* current(const std::string& name);  // null if there is none

  // What a graph's call means by a key. Graphs of format 1 list only the inputs that they read.
  struct Pinned {
    const Function* function;
    Mask listed_inputs;
  };
  static const Pinned& with_key(std::string_view key);  // throws std::runtime_error

  // The one that its name stands for from now on, also as another operator's backward.
  void make_current() const;

  const Definition::Pointer& definition() const { return definition_; }
  const Signature& signature() const { return definition_->signature(); }
  const Routine* routine() const { return routine_; }  // null if it is hand-written
  const std::string& name() const { return routine_ ? routine_->name() : definition_->name(); }
  const std::string& key() const { return key_; }  // the same in every process and release

  // For each input and then each output, the declared tensor whose shape and dtype it has.
  const std::vector<const TensorSpec*>& specs() const { return specs_; }
  size_t input_count() const { return input_count_; }
  bool mutates() const { return mutates_; }
  bool has_saved_outputs() const { return has_saved_outputs_; }
  bool has_lists() const { return has_lists_; }

  bool is_derivative() const { return routine_ != nullptr && routine_->parent() != nullptr; }
  bool has_derived_gradient() const {
    return routine_ != nullptr && definition_->backward().kind == BackwardRule::Kind::None;
  }
  const Function& vjp(const Mask& needed, const Mask& present) const;
  const Function& jvp(const Mask& present) const;
  const Rule& rule() const;  // without a derived gradient

  std::string located(std::string_view message) const;

  const FormulaKernels& formula_kernels() const { return *formula_kernels_; }

  // The hand-written kernels that calls have found so far.
  struct Kernel {
    Device device;
    Variant variant;
    const torch_ops_entry* entry;
  };
  mutable GrowingList<Kernel> kernels;

 private:
  explicit Function(Definition::Pointer definition);
  Function(const Function& parent, const Routine& routine);
  const Function& derivative(const Routine& routine) const;  // of any order
  static Pinned resolve(std::string_view key);

  Definition::Pointer definition_;
  const Routine* routine_;
  const FormulaKernels* formula_kernels_;
  std::string key_;
  std::vector<const TensorSpec*> specs_;
  size_t input_count_;
  bool mutates_ = false, has_saved_outputs_ = false, has_lists_ = false;
  const std::atomic<const Function*>* backward_ = nullptr;  // if it is an operator
  mutable GrowingList<Function> derivatives_;
  mutable GrowingList<Rule> rules_;
};

}  // namespace torch_ops
