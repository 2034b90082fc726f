// The interpreter's memory. It finds what would go unnoticed in a kernel: an access out of range, a
// read of what nothing wrote, and two threads that meet.
#pragma once

#include <optional>
#include <string>

#include "ir/evaluate.h"

namespace torch_ops {

// Who makes an access. Each field is a number that no other in the launch has, or 0 outside such
// a statement.
struct Thread {
  int64_t launch = 0;  // one run of a Tasks statement
  int64_t task = 0;
  int64_t phase = 0;
  int64_t lane = 0;  // on a GPU only
};

class CheckedMemory {
 public:
  CheckedMemory() = default;
  // `count` elements that hold nothing yet.
  CheckedMemory(std::string name, size_t count) : name_(std::move(name)), cells_(count) {}

  size_t size() const { return cells_.size(); }
  void fill(Scalar value);
  // Gives an element its first value, which it may not have yet.
  void start(int64_t offset, Scalar value);
  Scalar read(int64_t offset, const Thread& thread);
  // Threads may meet only where each of them merges, and with the same `owner`.
  void write(int64_t offset, Combine combine, Type type, Scalar value, const Thread& thread,
             std::optional<std::vector<int64_t>> owner);

 private:
  struct Cell {
    Scalar value;
    bool is_written = false;
    bool is_read = false;
    bool is_met = false;  // by several threads of `writer`'s launch
    Thread writer;
    std::optional<std::vector<int64_t>> owner;
  };

  Cell& at(int64_t offset);
  void require(bool holds, const char* rule) const;

  std::string name_;
  std::vector<Cell> cells_;
};

}  // namespace torch_ops
