// Carries out a plan. Everything is queued on the call's stream and nothing waits for it, so a call
// can be captured in a graph.
#pragma once

#include <stdio.h>
#include <string.h>

#include <deque>
#include <optional>

#include <torch_ops/detail/launch/geometry.h>
#include <torch_ops/detail/launch/kernels.h>
#include <torch_ops/detail/launch/scalars.h>

namespace torch_ops::detail::launch {

class Runner {
 public:
  Runner(const Plan& plan, Kernels& kernels, const torch_ops_call* call)
      : plan_(plan), kernels_(kernels), call_(call), registers_(plan.register_count) {
    memcpy(registers_.data(), plan.registers, registers_.size() * sizeof(Register));
  }

  // It stops at the first failure, which the host is told of.
  void run() {
    try {
      run(plan_.steps, plan_.step_count);
    } catch (const Recorded&) {
      return;
    } catch (const std::exception& error) {
      call_->fail(call_, TORCH_OPS_RUNTIME_ERROR, error.what());
    }
  }

 private:
  static constexpr int64_t kNarrowBound = 1 << 30;
  static constexpr int64_t kMostBlocksOfTiles = 65536;
  static constexpr int64_t kCheckBudget = 1 << 20;  // points
  static constexpr size_t kChecksRemembered = 64;

  struct Recorded {};  // a failure that the host knows of already

  // A step's operands, taken one after another.
  struct Operands {
    Register* registers;
    const int32_t* next;
    const int32_t* end;

    bool are_left() const { return next != end; }
    Register& take() { return registers[*next++]; }
    int64_t integer() { return take().integer; }
    int64_t peek() const { return registers[*next].integer; }
    int64_t bytes() {
      const int64_t elements = integer();
      return elements * integer();
    }
  };

  struct Kernel {
    int number;
    bool is_narrow;
    explicit Kernel(Operands& in)
        : number(static_cast<int>(in.integer())), is_narrow(in.integer() != 0) {}
  };

  template <class T>
  static T require(T outcome) {
    if (!outcome) throw Recorded();
    return outcome;
  }

  void run(const Step* steps, int32_t count) {
    for (const Step* step = steps; step < steps + count; step += 1 + step->body_length) {
      const int32_t* first = plan_.operands + step->first_operand;
      run(*step, {registers_.data(), first, first + step->operand_count},
          &registers_[step->result]);
    }
  }

  void run_body(const Step& step) { run(&step + 1, step.body_length); }

  void run(const Step& step, Operands in, Register* result) {
    switch (step.action) {
      case Action::Size:
        result->integer = call_->sizes[in.integer()];
        return;
      case Action::Attribute:
        result->integer = call_->attributes[in.integer()].integer;
        return;
      case Action::RealAttribute:
        result->real = call_->attributes[in.integer()].real;
        return;
      case Action::Tensor:
        result->pointer = call_->tensors[in.integer()].data;
        return;
      case Action::Residual:
        return get_residual(in, result);
      case Action::Workspace:
        return reserve(in.bytes(), result);
      case Action::Apply:
        return apply(in, result);
      case Action::Volume:
      case Action::Box:
        return measure(in, step.action == Action::Box, result);
      case Action::AreAligned:
        return test_alignment(in, result);
      case Action::IsNarrow:
        return test_width(in, result);
      case Action::CanMultiply:
        result->integer = call_->multiply != nullptr ? 1 : 0;
        return;
      case Action::If:
        return in.integer() != 0 ? run_body(step) : void();
      case Action::Steps:
        return run_steps(step, in, result);
      case Action::Check:
        return run_check(step, in, result);
      case Action::Points:
        return run_points(step, in, result);
      case Action::Raise:
        return raise(in);
      case Action::Zero:
        return zero(in);
      case Action::AllowAnyOrder:
        if (in.integer() > 0 && call_->allow_any_order) require(call_->allow_any_order(call_));
        return;
      case Action::Multiply:
        return multiply(in);
      case Action::OverPoints:
        return over_points(in);
      case Action::OverRows:
        return over_rows(in);
      case Action::OverTiles:
        return over_tiles(in);
    }
  }

  void get_residual(Operands in, Register* result) {
    const auto number = static_cast<int32_t>(in.integer());
    result->pointer = require(call_->residual(call_, number, std::max<int64_t>(in.bytes(), 1)));
  }

  // A host frees nothing until the call ends. By doubling, a need that grows with each step of a
  // loop wastes no more than it uses.
  void reserve(int64_t bytes, Register* memory) {
    int64_t& capacity = memory[1].integer;
    if (bytes <= capacity) return;
    capacity = std::max(bytes, 2 * capacity);
    memory[0].pointer = require(call_->workspace(call_, capacity));
  }

  static void apply(Operands in, Register* result) {
    const ScalarFunction& function = kScalarFunctions[in.integer()];
    Register operands[3] = {};
    for (Register* operand = operands; in.are_left(); ++operand) *operand = in.take();
    *result = function.apply(operands[0], operands[1], operands[2]);
  }

  static void measure(Operands in, bool with_divisors, Register* result) {
    result->integer = 1;
    for (Register* axis = result + 1; in.are_left();) {
      const int64_t extent = in.integer();
      result->integer = extended(result->integer, extent);
      if (!with_divisors) continue;
      const cuda::Divisor divisor = divisor_of(extent);
      memcpy(axis, &divisor, sizeof divisor);
      axis += sizeof divisor / sizeof(Register);
    }
  }

  static void test_alignment(Operands in, Register* result) {
    for (result->integer = 1; in.are_left();) result->integer &= in.integer() % 16 == 0 ? 1 : 0;
  }

  static void test_width(Operands in, Register* result) {
    const int64_t scale = in.integer();
    result->integer = in.integer() < kNarrowBound / scale ? 1 : 0;
    while (in.are_left()) result->integer &= in.integer() < kNarrowBound ? 1 : 0;
  }

  void run_steps(const Step& step, Operands in, Register* result) {
    const int64_t begin = in.integer(), end = in.integer();
    const bool is_reversed = in.integer() != 0;
    for (int64_t k = begin; k < end; ++k) {
      require(call_->must_stop == nullptr || call_->must_stop(call_) == 0);
      result->integer = is_reversed ? end - 1 - (k - begin) : k;
      run_body(step);
    }
  }

  // The last few that passed are remembered, so a check runs once for a shape, not on each call.
  void run_check(const Step& step, Operands in, Register* result) {
    struct Passed {
      const Step* step;
      std::vector<int64_t> inputs;
      bool is_partial;
    };
    static thread_local std::deque<Passed> passed;
    std::vector<int64_t> inputs;
    while (in.are_left()) inputs.push_back(in.integer());
    auto known = std::find_if(passed.begin(), passed.end(), [&](const Passed& other) {
      return other.step == &step && other.inputs == inputs;
    });
    if (known == passed.end()) {
      budget_ = kCheckBudget;
      run_body(step);
      if (passed.size() == kChecksRemembered) passed.pop_back();
      known = passed.insert(passed.begin(), {&step, std::move(inputs), budget_ <= 0});
    }
    result->integer = known->is_partial ? 1 : 0;
  }

  // Of too many it takes the first ones and the last, since an index that moves steadily is
  // furthest out at one end.
  void run_points(const Step& step, Operands in, Register* result) {
    const int64_t begin = in.integer(), end = in.integer();
    for (int64_t point = begin; point < end; ++point, --budget_) {
      result->integer = point = budget_ > 0 ? point : end - 1;
      run_body(step);
    }
  }

  void raise(Operands in) {
    const auto status = static_cast<torch_ops_status>(in.integer());
    const char* format = plan_.messages[in.integer()];
    const long long first = in.integer(), second = in.integer();  // NOLINT(google-runtime-int)
    char message[1024];
    snprintf(message, sizeof message, format, first, second);
    call_->fail(call_, status, message);
    throw Recorded();
  }

  void multiply(Operands in) {
    torch_ops_product product{};
    std::vector<int64_t> numbers;
    numbers.reserve(in.end - in.next);
    const auto take_for_each_loop = [&] {
      for (int32_t k = 0; k < product.rank; ++k) numbers.push_back(in.integer());
      return numbers.data() + numbers.size() - product.rank;
    };
    product.compute = static_cast<torch_ops_dtype>(in.integer());
    product.adds = static_cast<int32_t>(in.integer());
    product.rank = static_cast<int32_t>(in.integer());
    product.extents = take_for_each_loop();
    for (torch_ops_matrix* matrix : {&product.result, &product.left, &product.right}) {
      *matrix = {in.take().pointer, static_cast<torch_ops_dtype>(in.integer()), in.integer(),
                 take_for_each_loop()};
    }
    scope();
    require(call_->multiply(call_, &product) != TORCH_OPS_FAILED);
  }

  // A call with nothing to launch needs no driver.
  const ContextScope& scope() { return scope_ ? *scope_ : scope_.emplace(call_->gpu); }

  void zero(Operands in) {
    const int64_t address = in.integer(), bytes = in.bytes();
    if (bytes == 0) return;
    scope();
    Driver::get().set_bytes(address, 0, bytes, call_->stream);
  }

  void over_points(Operands in) {
    const Kernel kernel(in);
    const int64_t blocks = (in.peek() + cuda::kBlock - 1) / cuda::kBlock;
    launch(kernel, std::min<int64_t>(blocks, INT32_MAX), cuda::kBlock, nullptr, in);
  }

  void over_rows(Operands in) {
    const Kernel kernel(in);
    const int64_t warps = (in.integer() + cuda::kWarp - 1) / cuda::kWarp;
    if (in.peek() > INT32_MAX) throw CudaError("there are more rows than a grid has blocks");
    launch(kernel, in.peek(), warps * cuda::kWarp, nullptr, in);
  }

  // One launch runs all the phases, unless the points are so few that blocks must share them.
  void over_tiles(Operands in) {
    const Kernel kernel(in);
    const bool terms_are_adjacent = in.integer() != 0, has_fixed_order = in.integer() != 0;
    const auto phase_count = static_cast<int>(in.integer());
    Operands phases = in;
    int64_t most_terms = 0;
    for (int phase = 0; phase < phase_count; ++phase, in.take()) {
      most_terms = std::max(most_terms, in.integer());
    }
    const int64_t points = in.peek();
    // For sums that feed a decision, the order of the terms depends only on how many there are.
    const int64_t as_if = !has_fixed_order ? points : terms_are_adjacent ? 1 : cuda::kWarp;
    cuda::Tiling tiling = tiling_for(as_if, most_terms, terms_are_adjacent, phase_count > 1);
    if (tiling.split_bits == 0) {
      cover(tiling, points);
      tiling.last_phase = phase_count - 1;
      return launch_tiles(kernel, tiling, in);
    }
    for (int phase = 0; phase < phase_count; ++phase) {
      tiling = tiling_for(as_if, phases.integer(), terms_are_adjacent, false);
      cover(tiling, points);
      tiling.first_phase = tiling.last_phase = phase;
      if (const int64_t totals = phases.integer(); tiling.split_bits > 0 && totals > 0) {
        reserve((points << tiling.split_bits) * totals * int64_t{sizeof(int64_t)}, partials_);
        tiling.partials = static_cast<int64_t*>(partials_[0].pointer);
        launch_tiles(kernel, tiling, in);
        tiling.is_merging = true;
      }
      launch_tiles(kernel, tiling, in);
    }
  }

  void launch_tiles(Kernel kernel, cuda::Tiling tiling, Operands in) {
    launch(kernel, std::min(tiling.tiles(), kMostBlocksOfTiles), cuda::kBlock, &tiling, in);
  }

  void launch(Kernel kernel, int64_t blocks, int64_t threads, cuda::Tiling* tiling, Operands in) {
    if (blocks == 0) return;
    void* function =
        require(kernels_.function(call_, scope(), plan_, kernel.number, kernel.is_narrow));
    arguments_.assign(tiling != nullptr ? 1 : 0, tiling);
    while (in.are_left()) arguments_.push_back(&in.take());
    Driver::get().launch(function, blocks, 1, 1, threads, 1, 1, 0, call_->stream, arguments_.data(),
                         nullptr);
  }

  const Plan& plan_;
  Kernels& kernels_;
  const torch_ops_call* const call_;
  std::vector<Register> registers_;
  std::vector<void*> arguments_;
  Register partials_[2] = {};  // as a Workspace fills them; the stream takes one launch at a time
  int64_t budget_ = 0;
  std::optional<ContextScope> scope_;
};

}  // namespace torch_ops::detail::launch
