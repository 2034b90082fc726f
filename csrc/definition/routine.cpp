#include "definition/routine.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "definition/serialize.h"

namespace torch_ops {
namespace {

// The bits of `mask` for the tensors that are `kept`.
std::vector<bool> bits_among(const Mask& mask, const Mask& kept) {
  std::vector<bool> bits;
  for (size_t k = 0; k < mask.size(); ++k) {
    if (kept[k] == '1') bits.push_back(mask[k] == '1');
  }
  return bits;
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

Mask intersection(Mask a, const Mask& b) {
  for (size_t k = 0; k < a.size(); ++k) a[k] = std::min(a[k], b[k]);
  return a;
}

Mask either(Mask a, const Mask& b) {
  for (size_t k = 0; k < a.size(); ++k) a[k] = std::max(a[k], b[k]);
  return a;
}

bool is_subset(const Mask& mask, const Mask& allowed) {
  return std::equal(mask.begin(), mask.end(), allowed.begin(), allowed.end(),
                    [](char bit, char limit) { return bit == '0' || bit == limit; });
}

std::vector<PathStep> steps_of(std::string_view path) {
  std::vector<PathStep> steps;
  for (take_until(path, '/'); !path.empty();) {
    std::string_view step = take_until(path, '/');
    const std::string_view mode = take_until(step, '.');
    const Mask needed(mode == "vjp" ? take_until(step, '.') : "");
    steps.push_back({needed, Mask(step)});
  }
  return steps;
}

Routine::Routine(std::string name, Program program, const std::vector<bool>& batched)
    : name_(std::move(name)) {
  for (const Role role : {Role::Input, Role::Output}) {
    for (const int64_t index : program.buffers_with(role)) {
      const Buffer& buffer = program.buffers[index];
      declared_operands_.push_back(operands_.size());
      operands_.push_back({static_cast<int>(buffer.shape.size()), batched.at(operands_.size())});
      (role == Role::Input ? real_inputs_ : real_outputs_) += buffer.type == Type::Real ? '1' : '0';
    }
  }
  derived_.get([&] {
    std::string hash = digest(serialize(program));
    return Derived{std::move(program), std::move(hash),
                   usage_of(Mask(input_count(), '1'), Mask(output_count(), '1'))};
  });
}

Routine::Routine(const Routine& parent, Mask needed, Mask present)
    : parent_(&parent), needed_(std::move(needed)), present_(std::move(present)) {
  const bool reverse = !needed_.empty();
  if (!is_subset(present_, reverse ? parent.real_outputs_ : parent.real_inputs_) ||
      (reverse && !is_subset(needed_, parent.real_inputs_))) {
    throw std::invalid_argument(parent.name_ + " has no such derivative");
  }
  name_ = parent.name_ + (reverse ? "_backward" : "_jvp");
  path_ = parent.path_ + (reverse ? "/vjp." + needed_ + "." : "/jvp.") + present_;

  const size_t first_output = parent.input_count();
  for (size_t k = 0; k < first_output; ++k) {
    origins_.push_back({Origin::Kind::Input, static_cast<int>(k)});
    add_operand(k, real_inputs_);
  }
  for (size_t k = 0; k < present_.size(); ++k) {
    if (present_[k] == '0') continue;
    origins_.push_back(
        {reverse ? Origin::Kind::OutputGradient : Origin::Kind::InputTangent, static_cast<int>(k)});
    add_operand((reverse ? first_output : 0) + k, real_inputs_);
  }
  const Mask& targets = reverse ? needed_ : parent.real_outputs_;
  for (size_t k = 0; k < targets.size(); ++k) {
    if (targets[k] == '0') continue;
    targets_.push_back(static_cast<int>(k));
    add_operand((reverse ? 0 : first_output) + k, real_outputs_);
  }
}

void Routine::add_operand(size_t parent_operand, Mask& real_ones) {
  parent_operands_.push_back(parent_operand);
  operands_.push_back(parent_->operands_[parent_operand]);
  declared_operands_.push_back(parent_->declared_operands_[parent_operand]);
  real_ones += (parent_->real_inputs_ + parent_->real_outputs_)[parent_operand];
}

Routine::~Routine() {
  for (const Routine* child = first_child_.load(); child != nullptr;) {
    delete std::exchange(child, child->next_sibling_);
  }
}

Usage Routine::usage_of(Mask reads, Mask writes) const {
  if (!is_subset(reads, Mask(input_count(), '1')) ||
      !is_subset(writes, Mask(output_count(), '1'))) {
    throw std::invalid_argument(name_ + " does not have the tensors that its kernel lists");
  }
  const Mask used = reads + writes;
  Usage usage{std::move(reads), std::move(writes), {}, {}};
  for (size_t k = 0; k < used.size(); ++k) {
    if (used[k] == '0') continue;
    usage.positions.push_back(k);
    usage.operands.push_back(operands_[k]);
    usage.input_count += k < input_count() ? 1 : 0;
  }
  return usage;
}

const Routine& Routine::vjp(const Mask& needed, const Mask& present) const {
  return child(needed, present);
}

const Routine& Routine::jvp(const Mask& present) const { return child(Mask(), present); }

const Routine& Routine::child(const Mask& needed, const Mask& present) const {
  std::unique_ptr<Routine> fresh;
  // If two threads race, the loser drops its copy.
  const Routine* head = first_child_.load(std::memory_order_acquire);
  do {
    for (const Routine* known = head; known != nullptr; known = known->next_sibling_) {
      if (known->needed_ == needed && known->present_ == present) return *known;
    }
    if (!fresh) fresh.reset(new Routine(*this, needed, present));
    fresh->next_sibling_ = head;
  } while (!first_child_.compare_exchange_strong(head, fresh.get()));
  return *fresh.release();
}

const Routine::Derived& Routine::derived() const {
  return derived_.get([this] { return derive(); });
}

// The parent's program has only the tensors that it uses, so masks are narrowed on the way to the
// deriver, and what comes back is widened.
Routine::Derived Routine::derive() const {
  const Usage& above = parent_->usage();
  const bool reverse = !needed_.empty();
  const Mask& seeded = reverse ? above.writes : above.reads;
  Mask reads(input_count(), '0');
  Mask writes(output_count(), '0');
  if (!has_any(intersection(present_, seeded)) ||
      (reverse && !has_any(intersection(needed_, above.reads)))) {
    return {{}, {}, usage_of(reads, writes)};
  }
  const std::vector<bool> present = bits_among(present_, seeded);
  Derivative derivative =
      reverse ? torch_ops::vjp(parent_->program(), bits_among(needed_, above.reads), present)
              : torch_ops::jvp(parent_->program(), present);

  // Our first operand from `first` on that stands for tensor `index` of the parent's program.
  const auto operand_for = [&](size_t first, bool is_output, int index) {
    const size_t wanted = above.positions[(is_output ? above.input_count : 0) + index];
    return std::find(parent_operands_.begin() + first, parent_operands_.end(), wanted) -
           parent_operands_.begin();
  };
  for (const auto& [kind, index] : derivative.inputs) {
    const size_t first = kind == Origin::Kind::Input ? 0 : parent_->input_count();
    reads[operand_for(first, kind == Origin::Kind::OutputGradient, index)] = '1';
  }
  for (const int target : derivative.outputs) {
    writes[operand_for(input_count(), !reverse, target) - input_count()] = '1';
  }
  std::string hash = digest(serialize(derivative.program));
  return {std::move(derivative.program), std::move(hash), usage_of(reads, writes)};
}

const Routine& Routine::follow(std::string_view path) const {
  const Routine* routine = this;
  for (const auto& [needed, present] : steps_of(path)) routine = &routine->child(needed, present);
  return *routine;
}

}  // namespace torch_ops
