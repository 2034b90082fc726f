// Judges each access that a hand-written kernel makes under `to.check`. The tasks of a parallel
// loop run one after another, so a race is found in every run, whatever the timing.
#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <deque>
#include <optional>
#include <vector>

#include <torch_ops/detail/inspect/region.h>

namespace torch_ops::detail::inspect {

enum class Access : uint8_t { Read, Write, AtomicRead, AtomicWrite };

class Monitor {
 public:
  // Null on threads that the kernel starts itself, and while the monitor's own code runs.
  static inline thread_local Monitor* watching = nullptr;

  Monitor(const torch_ops_call* call, const Role* roles, int count)
      : call_(*call), tensors_(call->tensors, call->tensors + count), local_visits_(kLocalBytes) {
    for (int k = 0; k < count; ++k) {
      tensors_[k].data = copies_.emplace_back(call->tensors[k], roles[k]).data();
    }
    call_.tensors = tensors_.data();
    call_.threads = kMostTasks;
    call_.parallel_for = run_tasks;
    call_.fail = [](const torch_ops_call* own, torch_ops_status status, const char* message) {
      auto& failure = static_cast<Monitor*>(own->host)->failure_;
      if (!failure) failure.emplace(status, message);
    };
    call_.allow_any_order = nullptr;
    call_.host = this;
  }

  [[gnu::noinline]] const std::optional<Failure>& run(torch_ops_kernel kernel) {
    locals_end_ = reinterpret_cast<intptr_t>(__builtin_frame_address(0));
    watching = this;
    kernel(&call_);
    watching = nullptr;
    for (const Copy& copy : copies_) check_result(copy);
    for (const Copy& copy : copies_) copy.write_back();
    return failure_;
  }

  void see(const void* place, int64_t bytes, Access access) {
    if (failure_ || bytes == 0) return;
    const auto address = reinterpret_cast<intptr_t>(place);
    for (const Copy& copy : copies_) {
      const int64_t offset = address - reinterpret_cast<intptr_t>(copy.data());
      if (offset >= -Copy::kMargin && offset < copy.bytes() + Copy::kMargin) {
        return see_tensor(copy, offset, bytes, access);
      }
    }
    const int64_t depth = locals_end_ - address;
    if (address < locals_begin_ || depth < bytes || depth >= kLocalBytes) return;
    for (int64_t k = 0; k < bytes; ++k) {
      if (races(local_visits_[depth - k], access)) {
        return fail_here("the threads of a parallel_for race for a variable from outside its body");
      }
    }
  }

  // A lock orders the tasks in a way that is not followed, so the rest of the loop is trusted.
  void see_lock() { first_task_ = UINT32_MAX; }

 private:
  static constexpr int kMostTasks = 16;
  static constexpr int64_t kLocalBytes = int64_t{1} << 23;

  [[gnu::noinline]] static void run_tasks(const torch_ops_call* call, int64_t begin, int64_t end,
                                          int64_t grain, torch_ops_task task, void* context) {
    Monitor& self = *static_cast<Monitor*>(call->host);
    const int64_t count = std::clamp<int64_t>((end - begin) / grain, 1, kMostTasks);
    // The stack grows down, so what lies above this frame is shared by the tasks.
    self.locals_begin_ = reinterpret_cast<intptr_t>(__builtin_frame_address(0));
    self.first_task_ = self.task_ + 1;
    for (int64_t k = 0; k < count; ++k) {
      ++self.task_;
      task(context, begin + (end - begin) * k / count, begin + (end - begin) * (k + 1) / count);
    }
    self.first_task_ = UINT32_MAX;
  }

  bool races(Visits& visits, Access access) const {
    const bool is_plain = access == Access::Read || access == Access::Write;
    return is_plain && task_ >= first_task_ &&
           visits.races(access == Access::Write, task_, first_task_);
  }

  void see_tensor(const Copy& copy, int64_t offset, int64_t bytes, Access access) {
    const bool is_write = access == Access::Write || access == Access::AtomicWrite;
    const auto [name, size, use] = copy.role();
    const int64_t first = offset / size, last = (offset + bytes - 1) / size;
    if (offset < 0 || last >= copy.elements()) {
      return fail_here("it ", is_write ? "writes" : "reads", " outside '", name, "': at element ",
                       offset < 0 ? first : last, " of its memory, which has ", copy.elements());
    }
    if (use == Use::Read) {
      if (is_write) fail_here("it writes to the input '", name, "', which mutates= does not name");
      return;
    }
    for (int64_t element = first; element <= last; ++element) {
      if (!is_write && copy.is_unwritten(element)) {
        return fail_here("it reads element ", element, " of '", name,
                         "' before writing it, and with zeroed=False that holds anything");
      }
      if (is_write) copy.mark_written(element);
      if (races(copy.visits(element), access)) {
        return fail_here("the threads of a parallel_for race for element ", element, " of '", name,
                         "'. Give each element to one thread, or use atomic_add");
      }
    }
  }

  // Also finds the writes of code that has no hooks, such as a library's.
  void check_result(const Copy& copy) {
    const char* name = copy.role().name;
    if (!copy.has_whole_fences()) fail("it writes outside '", name, "'");
    if (copy.role().use == Use::Read && copy.has_changed()) {
      fail("it writes to the input '", name, "', which mutates= does not name");
    }
    for (int64_t element = 0; element < copy.elements() && !failure_; ++element) {
      if (copy.is_unwritten(element)) {
        fail("it leaves element ", element, " of '", name, "' unwritten, but has zeroed=False");
      }
    }
  }

  template <class... Parts>
  void fail(const Parts&... parts) {
    if (!failure_) failure_.emplace(TORCH_OPS_RUNTIME_ERROR, parts...);
  }

  // Python turns the calls that led here into the user's line.
  template <class... Parts>
  void fail_here(const Parts&... parts) {
    constexpr int kMostFrames = 24;
    void* frames[kMostFrames];
    const int count = backtrace(frames, kMostFrames);
    Dl_info library{}, caller{};
    dladdr(reinterpret_cast<void*>(&run_tasks), &library);
    Failure failure(TORCH_OPS_RUNTIME_ERROR, parts..., "\ncalled from");
    for (int k = 0; k < count; ++k) {
      if (dladdr(frames[k], &caller) == 0 || caller.dli_fbase != library.dli_fbase) continue;
      failure.append(' ');
      failure.append(static_cast<char*>(frames[k]) - 1 - static_cast<char*>(library.dli_fbase));
    }
    fail(failure.what(), " in ", library.dli_fname);
  }

  torch_ops_call call_;
  std::vector<torch_ops_tensor> tensors_;
  std::deque<Copy> copies_;
  std::optional<Failure> failure_;
  uint32_t task_ = 0;
  uint32_t first_task_ = UINT32_MAX;  // of the parallel loop that is running
  intptr_t locals_begin_ = INTPTR_MAX, locals_end_ = 0;
  Pages<Visits> local_visits_;  // for each byte of the kernel's stack
};

}  // namespace torch_ops::detail::inspect
