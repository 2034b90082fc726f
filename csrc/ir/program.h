// A program: buffers, and the stores that fill them. It describes one batch element, in no
// particular dtype, and its derivatives are programs too.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/traverse.h"
#include "ir/value.h"

namespace torch_ops {

enum class Role : uint8_t { Input, Output, Temporary };

inline constexpr int64_t kNoBuffer = -1;
inline constexpr int64_t kTop = -1;  // the scope outside all loops of steps

// How the elements of a recurrence, or the states of a scan, follow each other.
struct Recurrence {
  bool is_reversed = false;
  int64_t checkpoint = 0;  // the steps between checkpoints; 0 leaves it to the compiler
};

// Which stores to its memory a view's loads wait for, within the view's own scope.
enum class Shows : uint8_t {
  Current,       // all
  EarlierSteps,  // none: they reach other elements
  StartOfStep,   // none: they wait for the loads, and then overwrite what it shows
};

struct Buffer {
  std::string name;  // for people; need not be unique or a C++ identifier
  Role role = Role::Temporary;
  Type type = Type::Real;
  Values shape;  // of constants, sizes and attributes only; a negative extent is empty
  std::optional<Recurrence> recurrence = {};

  // These three are for a formula and its gradient in one program. See loops/residuals.h.
  bool is_gradient = false;
  bool is_worth_saving = false;
  int64_t residual = -1;  // its number, if it is an input or output that the host only holds

  // The rest is for lowered programs. See ir/scopes.h and loops/steps/.
  int64_t scope = kTop;  // it starts afresh at each step of this loop
  // A *ring* holds so many arrays of its shape, and is only used through views. A view shows the
  // slot of `step`, modulo their number, or with no step all of a buffer that is no ring.
  Value slots = {};
  int64_t memory = kNoBuffer;
  Value step = {};
  Shows shows = Shows::Current;
  bool is_wide = false;         // a sum over steps, which is kept in float64
  bool is_for_product = false;  // an operand or a result that our own loops would not store

  bool is_view() const { return memory != kNoBuffer; }
};

// Runs its stores for each step from `begin` up to `end`, or from the last of those down.
struct StepLoop {
  int64_t parent = kTop;
  Value step;
  Value begin;
  Value end;
  bool is_reversed = false;
  bool is_segment = false;  // it runs the part of its steps that its parent's step stands for
  // If its steps are the tiles of an axis: the length of that axis, and the current tile.
  Value tiled = {};
  Value first_row = {};
  Value rows = {};
  bool is_spread = false;  // threads may take different tiles at once

  Value count() const { return step[1]; }  // of the steps in all segments
};

struct Attribute {
  std::string name;
  Type type = Type::Real;
};

struct Fault {
  bool is_index_error = false;  // otherwise a RuntimeError
  std::string message;          // each "{}" stands for one reported integer, two at most
};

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
  int64_t scope = kTop;
  // For the host's matrix product. See loops/products/.
  bool is_product = false;
  bool is_half_guarded = false;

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
//
// Recurrences are the exception: buffers may be computed from each other in a circle, so long as no
// element is. In such a circle the leading variables of each store run along the leading axes of
// each buffer, and every way round passes a buffer with a `recurrence`, from one step to a later.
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
  std::vector<StepLoop> loops;  // only in a lowered program
  Format format = Format::Two;  // copies and derivatives keep it

  int64_t add_buffer(Buffer buffer);
  std::vector<int64_t> buffers_with(Role role) const;
  Value load(int64_t buffer, Values indices) const;
  // The store of `value` to each element of `buffer`, whose axes `domain` runs over.
  Store assignment(int64_t buffer, Values domain, Value value) const;
  Values roots() const;
  bool has_recurrence() const;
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

// Changes the values outside the stores: the buffers' extents and the bounds of the steps.
void transform_extents(Program& program, const std::function<Value(Value)>& change);

// The loads that a store's values reach.
Values loads_of(const Store& store);

// Drops the stores that no output or check depends on, and puts the rest in a running order,
// with each buffer's stores together. Returns each buffer's level: 0 if it has no store, else above
// that of all that it loads. The buffers of a circle share a level.
std::vector<int> order_stores(Program& program);

// Removes the temporaries that nothing stores or loads, and the inputs too if `inputs_too`.
// Returns each remaining buffer's old number.
std::vector<int64_t> drop_unused_buffers(Program& program, bool inputs_too);

}  // namespace torch_ops
