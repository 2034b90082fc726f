// A program as hosts use it: named, hashed, and with its derivatives derived once, on demand.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/compile.h"
#include "compiler/signature/layout.h"

namespace torch_ops {

// One '0' or '1' for each tensor. Short ones stay off the heap, and all can be part of a path.
using Mask = std::string;

// The mask of `count` tensors with only tensor `index` set.
inline Mask only(size_t index, size_t count) { return Mask(count, '0').replace(index, 1, "1"); }

// 32 hexadecimal digits that stand for `bytes`. Stored keys depend on it, so it never changes.
std::string digest(std::string_view bytes);

// Immutable to its users, and safe to share between threads. It owns its derivatives.
class Routine {
 public:
  // `batched` says which of the inputs, then the outputs, have `...`.
  Routine(std::string name, Program program, const std::vector<bool>& batched);
  Routine(const Routine&) = delete;
  Routine& operator=(const Routine&) = delete;
  ~Routine();

  const std::string& name() const { return name_; }  // "demo::heat_backward"
  const Program& program() const { return program_; }
  const std::string& hash() const { return hash_; }  // of the program alone
  size_t input_count() const { return real_inputs_.size(); }
  size_t output_count() const { return real_outputs_.size(); }
  const std::vector<Operand>& operands() const { return operands_; }  // inputs, then outputs
  const Mask& real_inputs() const { return real_inputs_; }            // those that have gradients
  const Mask& real_outputs() const { return real_outputs_; }

  // As in compile.h. Both throw LimitError.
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
  const Routine& derive(const Mask& needed, const Mask& present) const;
  std::unique_ptr<Routine> make_derivative(const Mask& needed, const Mask& present) const;

  std::string name_;
  Program program_;
  std::string hash_;
  std::vector<Operand> operands_;
  Mask real_inputs_, real_outputs_;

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
