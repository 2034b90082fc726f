// Writes stores, checks and running sums as C++.
#pragma once

#include "cpu/plan.h"
#include "cpu/value_writer.h"

namespace torch_ops {

// A store with a flat address, a check, or the terms of a reduction.
struct Update {
  Value value;
  Value guard;
  Combine combine = Combine::Add;
  Order order = Order::Any;
  size_t depth = 0;  // how many loops are around the write; it is summed over the others

  int64_t buffer = kNoBuffer;
  Value offset;
  Value in_buffer;
  bool overwrites = false;
  bool is_counted = false;  // its buffer is one of the region's `long_sums`
  int64_t fault = -1;
  Values reported;
  std::string result;  // the variable that a reduction ends in

  std::string sum;    // the variable that holds the running sum, once it has started
  std::string total;  // its float64 part, if it is long
  bool is_vector_sum = false;
  bool crosses_lanes = false;  // the sum runs over the vector loop

  // The values that are computed inside the loop at `loop_depth`.
  std::vector<Value*> values_within(size_t loop_depth);
  bool does_nothing() const { return guard.is_constant(0) && !overwrites; }
};

// The nest's stores, with all their addresses flat. Its loops' bounds are made flat too.
std::vector<Update> flat_updates(const Program& program, const Region& region, Nest& nest);

class StoreWriter {
 public:
  StoreWriter(const Program& program, ValueWriter& values) : program_(program), values_(values) {}

  void start_sum(Update& update, bool crosses_lanes);
  // Returns the code that moves the running sum into the total.
  std::string start_total(Update& update);
  // Adds one term of each update to its running sum, or to memory if it has none.
  void write_terms(const std::vector<Update>& updates);
  void add_total(const Update& update);
  void finish_sum(const Update& update);

 private:
  std::string spelled(Value value, bool as_vector);
  std::vector<const Update*> interleaved_with(const Update& first,
                                              const std::vector<Update>& updates);
  void write_term(const Update& update);
  void count_terms(const Update& update);
  void write_check(const Update& update);
  void write_to_memory(const Update& update, std::string value, bool is_vector, Value guard);
  void write_lanes(const Update& update, const std::string& value, Value guard);

  const Program& program_;
  ValueWriter& values_;
};

}  // namespace torch_ops
