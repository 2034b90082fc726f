#include "loops/checked_memory.h"

namespace torch_ops {

void CheckedMemory::require(bool holds, const char* rule) const {
  if (!holds) throw std::logic_error("the loop tree " + std::string(rule) + " " + name_);
}

CheckedMemory::Cell& CheckedMemory::at(int64_t offset) {
  require(offset >= 0 && static_cast<size_t>(offset) < cells_.size(), "leaves the memory of");
  return cells_[offset];
}

void CheckedMemory::fill(Scalar value) {
  Cell filled;
  filled.value = value;
  filled.is_written = true;
  cells_.assign(cells_.size(), filled);
}

void CheckedMemory::start(int64_t offset, Scalar value) {
  require(!at(offset).is_written, "has two first writes to an element of");
  write(offset, Combine::Set, Type::Real, value, {}, std::nullopt);
}

Scalar CheckedMemory::read(int64_t offset, const Thread& thread) {
  Cell& cell = at(offset);
  require(cell.is_written, "reads an element that nothing wrote in");
  if (thread.launch != 0 && cell.writer.launch == thread.launch) {
    require(cell.writer.task == thread.task && !cell.is_met, "reads what another task writes in");
  }
  cell.is_read = true;
  return cell.value;
}

void CheckedMemory::write(int64_t offset, Combine combine, Type type, Scalar value,
                          const Thread& thread, std::optional<std::vector<int64_t>> owner) {
  Cell& cell = at(offset);
  require(cell.is_written || combine == Combine::Set, "adds to an element that nothing wrote in");
  require(!cell.is_read, "writes an element after reading it in");
  const Thread& last = cell.writer;
  const bool is_same_launch = thread.launch != 0 && last.launch == thread.launch;
  // Lanes wait for each other between phases, and tasks never do.
  const bool meets = is_same_launch && (cell.is_met || last.task != thread.task ||
                                        (last.phase == thread.phase && last.lane != thread.lane));
  require(!meets || (owner && owner == cell.owner), "has a race on");
  const bool is_alone = is_same_launch && !cell.owner && last.phase == thread.phase;
  cell.is_met = meets && (cell.is_met || last.task != thread.task);
  cell.owner = is_alone ? std::nullopt : std::move(owner);
  cell.value = combine_scalars(combine, type, cell.value, value);
  cell.is_written = true;
  cell.writer = thread;
}

}  // namespace torch_ops
