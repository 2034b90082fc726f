// Memory that the monitor watches, and what it remembers of each part.
#pragma once

#include <string.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

#include <torch_ops/check.h>
#include <torch_ops/detail/inspect/entry.h>

namespace torch_ops::detail::inspect {

// Zeros, which take memory only where they are touched.
template <class T>
class Pages {
 public:
  explicit Pages(int64_t count)
      : bytes_((count + 1) * sizeof(T)),
        data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (data_ == MAP_FAILED) throw std::bad_alloc();
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(data_, bytes_); }

  T& operator[](int64_t index) const { return static_cast<T*>(data_)[index]; }

 private:
  size_t bytes_;
  void* data_;
};

// The tasks that have met one place. They are numbered as they run, through all parallel loops.
struct Visits {
  uint32_t writer;
  uint32_t first_reader;

  // `first_task` is that of the current loop: earlier ones have ended, and so cannot race.
  bool races(bool is_write, uint32_t task, uint32_t first_task) {
    const auto is_rival = [=](uint32_t other) { return other >= first_task && other != task; };
    const bool has_rival = is_rival(writer) || (is_write && is_rival(first_reader));
    if (is_write) writer = task;
    if (!is_write && first_reader < first_task) first_reader = task;
    return has_rival;
  }
};

// A copy of a tensor, between margins in which a stray access does no harm.
class Copy {
 public:
  static constexpr int64_t kMargin = int64_t{1} << 26;

  Copy(const torch_ops_tensor& tensor, const Role& role)
      : tensor_(tensor),
        role_(role),
        elements_(span_of(tensor)),
        memory_(bytes() + 2 * kMargin),
        visits_(elements_),
        is_written_(elements_) {
    memset(data() - kFence, kPoison, bytes() + 2 * kFence);
    if (role.use != Use::Filled && bytes() != 0) memcpy(data(), tensor.data, bytes());
  }

  const Role& role() const { return role_; }
  char* data() const { return &memory_[kMargin]; }
  int64_t elements() const { return elements_; }
  int64_t bytes() const { return elements_ * role_.element_bytes; }
  Visits& visits(int64_t element) const { return visits_[element]; }
  void mark_written(int64_t element) const { is_written_[element] = true; }

  // Code that was built without hooks may have written it too.
  bool is_unwritten(int64_t element) const {
    return role_.use == Use::Filled && !is_written_[element] &&
           is_poison(data() + element * role_.element_bytes, role_.element_bytes);
  }
  bool has_whole_fences() const {
    return is_poison(data() - kFence, kFence) && is_poison(data() + bytes(), kFence);
  }
  bool has_changed() const { return bytes() != 0 && memcmp(data(), tensor_.data, bytes()) != 0; }
  void write_back() const {
    if (role_.use != Use::Read && bytes() != 0) memcpy(tensor_.data, data(), bytes());
  }

 private:
  static constexpr int64_t kFence = 4096;
  static constexpr char kPoison = 0x5B;

  static bool is_poison(const char* first, int64_t count) {
    while (count > 0 && first[count - 1] == kPoison) --count;
    return count == 0;
  }

  static int64_t span_of(const torch_ops_tensor& tensor) {
    int64_t span = tensor.rank < 0 ? 0 : 1;
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (tensor.sizes[axis] == 0) return 0;
      span += (tensor.sizes[axis] - 1) * tensor.strides[axis];
    }
    return span;
  }

  torch_ops_tensor tensor_;
  Role role_;
  int64_t elements_;
  Pages<char> memory_;
  Pages<Visits> visits_;
  Pages<bool> is_written_;
};

}  // namespace torch_ops::detail::inspect
