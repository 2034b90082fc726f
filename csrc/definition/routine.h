// A program as hosts use it: named, hashed, and with its derivatives derived once, on demand.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "definition/lazy.h"
#include "derive/derive.h"
#include "signature/layout.h"

namespace torch_ops {

// One '0' or '1' for each tensor. Short ones stay off the heap, and all can be part of a path.
using Mask = std::string;

// The mask of `count` tensors with only tensor `index` set.
inline Mask only(size_t index, size_t count) { return Mask(count, '0').replace(index, 1, "1"); }

inline bool has_any(const Mask& mask) { return mask.find('1') != Mask::npos; }

// Both masks have the same length.
Mask intersection(Mask a, const Mask& b);
Mask either(Mask a, const Mask& b);
bool is_subset(const Mask& mask, const Mask& allowed);

// 32 hexadecimal digits that stand for `bytes`. Stored keys depend on it, so it never changes.
std::string digest(std::string_view bytes);

// One step of a path such as "/vjp.10.1/jvp.11". A jvp has no `needed`.
struct PathStep {
  Mask needed, present;
};
std::vector<PathStep> steps_of(std::string_view path);

// Which of a routine's tensors one kernel for it touches. That depends on who derived the kernel.
struct Usage {
  Mask reads;   // of the inputs
  Mask writes;  // of the outputs; the others are zero
  // The kernel's tensors: the inputs that it reads, then the outputs that it writes.
  std::vector<size_t> positions;  // among the routine's operands
  std::vector<Operand> operands;
  size_t input_count = 0;
};

// A derivative takes all the inputs of its parent, and then the seeds that are present. So its
// path, inputs and outputs are the same in every release, and are known without deriving it.
// Immutable to its users, and safe to share between threads. It owns its derivatives.
class Routine {
 public:
  // `batched` says which of the inputs, then the outputs, have `...`.
  Routine(std::string name, Program program, const std::vector<bool>& batched);
  Routine(const Routine&) = delete;
  Routine& operator=(const Routine&) = delete;
  ~Routine();

  const std::string& name() const { return name_; }  // "demo::heat_backward"
  size_t input_count() const { return real_inputs_.size(); }
  size_t output_count() const { return real_outputs_.size(); }
  const std::vector<Operand>& operands() const { return operands_; }  // inputs, then outputs
  const Mask& real_inputs() const { return real_inputs_; }            // those that have gradients
  const Mask& real_outputs() const { return real_outputs_; }
  // For each operand, the formula's own operand whose shape and dtype it has.
  const std::vector<size_t>& declared_operands() const { return declared_operands_; }

  // What this release derives, on first use. Each throws LimitError.
  const Program& program() const { return derived().program; }
  const std::string& hash() const { return derived().hash; }  // of the program alone
  const Usage& usage() const { return derived().usage; }      // the program's

  Usage usage_of(Mask reads, Mask writes) const;  // throws std::invalid_argument

  // As in derive/derive.h. Both throw std::invalid_argument if the masks do not fit.
  const Routine& vjp(const Mask& needed, const Mask& present) const;
  const Routine& jvp(const Mask& present) const;

  // For a derivative: the routine that it was derived from, and as in Derivative.
  const Routine* parent() const { return parent_; }
  const Mask& needed() const { return needed_; }  // empty for a jvp
  const Mask& present() const { return present_; }
  const std::vector<Origin>& origins() const { return origins_; }
  const std::vector<int>& targets() const { return targets_; }
  // For each operand, the parent's operand whose shape and dtype it has.
  const std::vector<size_t>& parent_operands() const { return parent_operands_; }

  // The steps from the original to here, such as "/vjp.10.1/jvp.11", and the way back.
  const std::string& path() const { return path_; }
  const Routine& follow(std::string_view path) const;  // throws std::invalid_argument

 private:
  struct Derived {
    Program program;
    std::string hash;
    Usage usage;
  };

  Routine(const Routine& parent, Mask needed, Mask present);
  void add_operand(size_t parent_operand, Mask& real_ones);
  const Routine& child(const Mask& needed, const Mask& present) const;
  const Derived& derived() const;
  Derived derive() const;

  std::string name_;
  std::vector<Operand> operands_;
  std::vector<size_t> declared_operands_;
  Mask real_inputs_, real_outputs_;
  Lazy<Derived> derived_;

  const Routine* parent_ = nullptr;
  Mask needed_, present_;
  std::vector<Origin> origins_;
  std::vector<int> targets_;
  std::vector<size_t> parent_operands_;
  std::string path_;

  // The derivatives form a list that only grows at its head, so finding one takes no lock.
  mutable std::atomic<const Routine*> first_child_{nullptr};
  const Routine* next_sibling_ = nullptr;
};

}  // namespace torch_ops
