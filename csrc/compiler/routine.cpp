#include "compiler/routine.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "compiler/serialize.h"

namespace torch_ops {
namespace {

std::vector<bool> to_bools(const Mask& mask) {
  std::vector<bool> bools;
  for (const char bit : mask) bools.push_back(bit == '1');
  return bools;
}

bool is_subset(const Mask& mask, const Mask& allowed) {
  return std::equal(mask.begin(), mask.end(), allowed.begin(), allowed.end(),
                    [](char bit, char limit) { return bit == '0' || bit == limit; });
}

// Removes and returns what comes before the first `separator`, or all of `text`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

}  // namespace

// FNV-1a in 128 bits: collisions between honest programs are out of reach.
std::string digest(std::string_view bytes) {
  __extension__ using Wide = unsigned __int128;
  constexpr Wide kPrime = (Wide{1} << 88) + 0x13b;
  Wide state = (Wide{0x6c62272e07bb0142} << 64) + 0x62b821756295c58d;
  for (const char byte : bytes) state = (state ^ static_cast<unsigned char>(byte)) * kPrime;
  std::string text;
  for (int shift = 124; shift >= 0; shift -= 4) {
    text += "0123456789abcdef"[static_cast<int>(state >> shift) & 15];
  }
  return text;
}

Routine::Routine(std::string name, Program program, const std::vector<bool>& batched)
    : name_(std::move(name)), program_(std::move(program)), hash_(digest(serialize(program_))) {
  for (const Role role : {Role::Input, Role::Output}) {
    for (const int64_t index : program_.buffers_with(role)) {
      const Buffer& buffer = program_.buffers[index];
      operands_.push_back({static_cast<int>(buffer.shape.size()), batched.at(operands_.size())});
      (role == Role::Input ? real_inputs_ : real_outputs_) += buffer.type == Type::Real ? '1' : '0';
    }
  }
}

Routine::~Routine() {
  for (const Routine* child = first_child_.load(); child != nullptr;) {
    delete std::exchange(child, child->next_sibling_);
  }
}

const Routine& Routine::vjp(const Mask& needed, const Mask& present) const {
  return derive(needed, present);
}

const Routine& Routine::jvp(const Mask& present) const { return derive(Mask(), present); }

const Routine& Routine::derive(const Mask& needed, const Mask& present) const {
  std::unique_ptr<Routine> fresh;
  // No lock is held while deriving: if two threads race, the loser drops its copy.
  const Routine* head = first_child_.load(std::memory_order_acquire);
  do {
    for (const Routine* child = head; child != nullptr; child = child->next_sibling_) {
      if (child->needed_ == needed && child->present_ == present) return *child;
    }
    if (!fresh) fresh = make_derivative(needed, present);
    fresh->next_sibling_ = head;
  } while (!first_child_.compare_exchange_strong(head, fresh.get()));
  return *fresh.release();
}

std::unique_ptr<Routine> Routine::make_derivative(const Mask& needed, const Mask& present) const {
  const bool reverse = !needed.empty();
  if (reverse ? !is_subset(needed, real_inputs_) || !is_subset(present, real_outputs_)
              : !is_subset(present, real_inputs_)) {
    throw std::invalid_argument(name_ + " has no such derivative");
  }
  Derivative derivative = reverse ? torch_ops::vjp(program_, to_bools(needed), to_bools(present))
                                  : torch_ops::jvp(program_, to_bools(present));
  std::vector<size_t> counterparts;
  for (const Origin& origin : derivative.inputs) {
    const bool is_output = origin.kind == Origin::Kind::OutputGradient;
    counterparts.push_back((is_output ? input_count() : 0) + origin.index);
  }
  for (const int target : derivative.outputs) {
    counterparts.push_back((reverse ? 0 : input_count()) + target);
  }
  std::vector<bool> batched;
  for (const size_t operand : counterparts) batched.push_back(operands_[operand].batched);
  auto child = std::make_unique<Routine>(name_ + (reverse ? "_backward" : "_jvp"),
                                         std::move(derivative.program), batched);
  child->parent_ = this;
  child->needed_ = needed;
  child->present_ = present;
  child->origins_ = std::move(derivative.inputs);
  child->targets_ = std::move(derivative.outputs);
  child->parent_operands_ = std::move(counterparts);
  child->path_ = path_ + (reverse ? "/vjp." + needed + "." : "/jvp.") + present;
  return child;
}

const Routine& Routine::follow(std::string_view path) const {
  const Routine* routine = this;
  for (take_until(path, '/'); !path.empty();) {
    std::string_view step = take_until(path, '/');
    const std::string_view mode = take_until(step, '.');
    const Mask needed(mode == "vjp" ? take_until(step, '.') : "");
    routine = &routine->derive(needed, Mask(step));
  }
  return *routine;
}

}  // namespace torch_ops
