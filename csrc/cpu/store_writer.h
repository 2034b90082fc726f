// Writes the statements that touch memory or fail, as scalar or vector instructions.
#pragma once

#include "cpu/value_writer.h"

namespace torch_ops::cpu {

// For each write whose lanes are interleaved with those of others, all of them in memory's order.
using Interleavings = std::map<const Write*, std::vector<const Write*>>;

class StoreWriter {
 public:
  StoreWriter(const Tasks& tasks, ValueWriter& values) : tasks_(tasks), values_(values) {}

  Interleavings interleavings(const Block& block) const;
  // A group is written when the turn of its last member comes.
  void write(const Write& write, const Interleavings& groups);
  // `value` stands for the write's own.
  void write(const Write& write, std::string value, bool is_vector);
  void write(const Check& check);
  void write(const Prefetch& prefetch);

 private:
  const std::string& data(int64_t buffer) const { return values_.glossary().buffers[buffer]; }
  Type type_of(const Write& write) const;
  void count_terms(const Write& write);
  void write_element(const Write& write, std::string value, bool is_vector);
  bool is_wide(const Write& write) const;
  void add_to_wide(const Write& write, std::string value);
  void write_lanes(const Write& write, const std::string& value);

  const Tasks& tasks_;
  ValueWriter& values_;
};

std::string combined(Combine combine, const std::string& a, const std::string& b);
std::string across_lanes(Combine combine, const std::string& lanes);

}  // namespace torch_ops::cpu
