// A program: buffers, and the stores that fill them. It describes one batch element, in no
// particular dtype, and its derivatives are programs too.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/traverse.h"
#include "ir/value.h"

namespace torch_ops {

enum class Role : uint8_t { Input, Output, Temporary };

struct Buffer {
  std::string name;  // for people; need not be unique or a C++ identifier
  Role role = Role::Temporary;
  Type type = Type::Real;
  Values shape;  // of constants, sizes and attributes only; a negative extent is empty
};

struct Attribute {
  std::string name;
  Type type = Type::Real;
};

struct Fault {
  bool is_index_error = false;  // otherwise a RuntimeError
  std::string message;          // each "{}" stands for one reported integer, two at most
};

inline constexpr int64_t kNoBuffer = -1;

// For each point of `domain` where `guard` holds, merges `value` into buffer[indices]. A store out
// of range is dropped. With kNoBuffer it is a check instead: it raises Program::faults[fault] at
// such a point, reporting `indices`.
struct Store {
  Values domain;  // variables, outermost first; bounds may use the earlier ones
  int64_t buffer = kNoBuffer;
  Values indices;
  Value value;
  Value guard;
  Combine combine = Combine::Add;
  int64_t fault = -1;
  Order order = Order::Any;  // of the sum over the variables that `indices` ignore

  bool is_check() const { return buffer == kNoBuffer; }
  bool has_fixed_order() const { return order >= Order::Sequential; }
  Values roots() const;  // every value above
};

// Wheels of format 1 name their kernels by digests of programs. So for Format::One, the builder,
// `normalize`, `vjp` and `jvp` must give exactly the programs that they gave then, faults and all.
enum class Format : uint8_t { One = 1, Two = 2 };

// A buffer starts as zeros (or as the identity of its Max or Min stores) and all its stores come
// before its first load. Set stores write each element at most once, and share no buffer with
// others. Inputs are never stored and outputs never loaded.
struct Program {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::vector<std::string> sizes;
  std::vector<Attribute> attributes;
  // By position, the attributes that a kernel computes first, in float64, from sizes and the
  // caller's attributes. Only a lowered program has any, and it is never stored or cloned.
  std::map<int64_t, Value> derived_attributes;
  std::vector<Buffer> buffers;  // inputs keep their order here, and so do outputs
  std::vector<Store> stores;
  std::vector<Fault> faults;
  Format format = Format::Two;  // copies and derivatives keep it

  int64_t add_buffer(Buffer buffer);
  std::vector<int64_t> buffers_with(Role role) const;
  Value load(int64_t buffer, Values indices) const;
  // The store of `value` to each element of `buffer`, whose axes `domain` runs over.
  Store assignment(int64_t buffer, Values domain, Value value) const;
  Values roots() const;
};

// A copy with a graph of its own, which holds only the nodes in use.
Program clone(const Program& program);

// `store` with `change` applied to each of its values, or with variables replaced. Variables
// that become anything but a variable leave the domain.
Store transform(Store store, const std::function<Value(Value)>& change);
Store substitute(const Store& store, const ValueMap& replacements);

// `store` with the variables of its domain numbered by position.
Store number_domain(const Store& store);

// Rewrites every value of every store.
void rewrite(Program& program, const Rewriter::Rule& rule);

// The loads that a store's values reach.
Values loads_of(const Store& store);

// Drops the stores that no output or check depends on, and puts the rest in a running order,
// with each buffer's stores together. Returns each buffer's level: 0 if it has no store, else above
// that of all that it loads.
std::vector<int> order_stores(Program& program);

// Removes the temporaries that nothing stores or loads, and the inputs too if `inputs_too`.
// Returns each remaining buffer's old number.
std::vector<int64_t> drop_unused_buffers(Program& program, bool inputs_too);

}  // namespace torch_ops
