// Turns a loop tree into a plan that allocates for its kernels and launches them.
#include "cuda/emit.h"

#include <algorithm>

#include <torch_ops/detail/cuda/parameters.h>

#include "cuda/kernel_writer.h"
#include "cuda/launch_writer.h"
#include "cuda/passes.h"
#include "cuda/plan_writer.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/products/products.h"
#include "loops/products/spell_product.h"
#include "signature/dtype.h"

namespace torch_ops::cuda {
namespace {

class TreeWriter {
 public:
  TreeWriter(LaunchPlan& plan, const Tree& tree, std::string stem)
      : plan_(plan),
        tree_(tree),
        program_(tree.program),
        stem_(std::move(stem)),
        glossary_(program_),
        host_(plan, program_, tree.variant.compute) {}

  PlanWriter& host() { return host_; }

  void write() {
    largest_size_ = host_.constant(0);
    for (int64_t k = 0; k < static_cast<int64_t>(program_.sizes.size()); ++k) {
      largest_size_ = host_.apply("maximum", {largest_size_, host_(program_.graph->size(k))});
    }
    find_tensors();
    follow_scopes(
        program_, kTop, tree_.body.begin(), tree_.body.end(),
        [this](const Statement& statement) { write_statement(statement); },
        [this](int64_t loop, const auto& write_body) {
          host_.for_each_step(loop, [&] {
            place_views(loop, kNoBuffer);
            write_body();
          });
        });
  }

 private:
  void write_statement(const Statement& statement) {
    if (const auto* memory = statement.as<Allocate>()) {
      write_allocation(*memory);
    } else if (const auto* fill = statement.as<Fill>()) {
      write_fill(*fill);
    } else if (statement.as<MatrixProduct>()) {
      write_product(statement);
    } else if (statement.as<Tasks>()->is_on_host) {
      check_on_host(statement);
    } else {
      write_form(statement);
    }
  }

  Register element_bytes(int64_t buffer) {
    return host_.constant(dtype_bytes(stored_dtype(program_, tree_.variant, buffer)));
  }

  Register element_count(int64_t buffer) {
    Values extents = longest_extents(program_.buffers[buffer].shape);
    if (const Value slots = program_.buffers[buffer].slots) extents.push_back(slots);
    return host_.add(Action::Volume, host_(extents));
  }

  // Its first register is the number of points.
  Register box(const Registers& extents) {
    const size_t bytes = sizeof(detail::cuda::Box<1>) +
                         sizeof(detail::cuda::Divisor) * (std::max<size_t>(extents.size(), 1) - 1);
    return host_.add(Action::Box, extents, bytes / sizeof(int64_t));
  }

  Registers lengths(const Values& variables) {
    Registers all;
    for (const Value variable : variables) {
      all.push_back(variable[0].is_constant(0) ? host_(variable[1])
                                               : host_.apply("steps", host_(variable.operands())));
    }
    return all;
  }

  void find_tensors() {
    for (int64_t buffer = 0; buffer < static_cast<int64_t>(program_.buffers.size()); ++buffer) {
      if (const int64_t number = program_.buffers[buffer].residual; number >= 0) {
        data_[buffer] = host_.add(Action::Residual, {host_.constant(number), element_count(buffer),
                                                     element_bytes(buffer)});
      } else if (const std::optional<size_t> position = tensor_position(program_, buffer)) {
        data_[buffer] =
            host_.add(Action::Tensor, {host_.constant(static_cast<int64_t>(*position))});
      }
    }
  }

  // The stream runs launches in order, so a temporary can follow a finished one into its memory.
  void write_allocation(const Allocate& memory) {
    const int64_t buffer = memory.buffer;
    data_[buffer] =
        memory.takes_over != kNoBuffer
            ? data_.at(memory.takes_over)
            : host_.add(Action::Workspace, {element_count(buffer), element_bytes(buffer)}, 2);
    place_views(kTop, buffer);
  }

  // Those of one scope, and of one buffer if that is given.
  void place_views(int64_t scope, int64_t only_of) {
    for (const auto& [own_scope, view] : views_by_scope(program_, tree_.body)) {
      const int64_t memory = memory_of(program_, view);
      if (own_scope != scope || (only_of != kNoBuffer && memory != only_of)) continue;
      Value offset = slot_of(program_, view);
      for (const Value extent : program_.buffers[view].shape) offset = offset * extent;
      data_[view] = host_.apply("fma", {host_(offset), element_bytes(view), data_.at(memory)});
    }
  }

  void write_fill(const Fill& fill) {
    const Register data = data_.at(fill.buffer), count = element_count(fill.buffer);
    if (fill.combine == Combine::Add || fill.combine == Combine::Set) {
      host_.add(Action::Zero, {data, count, element_bytes(fill.buffer)});
    } else {
      const std::string name = next_name("fill");
      over_elements({name, write_fill_kernel(tree_, fill, name)}, count, {data});
    }
  }

  void write_product(const Statement& statement) {
    const Write& write = *statement.body[0].as<Write>();
    host_.only_if(host_(write.guard), [&] {
      Registers operands = {host_.constant(tree_.variant.compute),
                            host_.constant(write.mode == Write::Mode::First ? 0 : 1),
                            host_.constant(static_cast<int64_t>(statement.variables.size()))};
      append(operands, host_(extents_of(statement.variables)));
      for (const auto& [buffer, offset, strides] : matrices_of(program_, statement)) {
        append(operands,
               {data_.at(buffer), host_.constant(stored_dtype(program_, tree_.variant, buffer)),
                host_(offset)});
        append(operands, host_(strides));
      }
      host_.add(Action::Multiply, operands);
    });
  }

  std::string next_name(const std::string& form) const {
    return stem_ + std::to_string(plan_.kernels.size()) + "_" + form;
  }

  static std::string form_of(const Statement& launch) {
    const Tasks& tasks = *launch.as<Tasks>();
    if (tasks.is_on_host) return "check";
    return tasks.longest_row > 0 ? "rows" : tasks.condition ? "packs" : "general";
  }

  // Returns its number, and whether 32 bits will do for `counts` and for its other integers.
  Registers add_kernel(LaunchPlan::Kernel kernel, int64_t scale, Registers counts) {
    const Register number = host_.constant(static_cast<int64_t>(plan_.kernels.size()));
    plan_.kernels.push_back(std::move(kernel));
    counts.insert(counts.begin(), {host_.constant(scale), largest_size_});
    return {number, host_.add(Action::IsNarrow, counts)};
  }

  void over_elements(LaunchPlan::Kernel kernel, Register count, const Registers& arguments) {
    Registers operands = add_kernel(std::move(kernel), 1, {count});
    operands.push_back(box({count}));
    append(operands, arguments);
    host_.add(Action::OverPoints, operands);
  }

  // One of the forms of a launch, of which the first that fits is taken.
  void write_form(const Statement& launch) {
    const Tasks& tasks = *launch.as<Tasks>();
    if (!tasks.condition && !tasks.is_fallback) return write_launch(launch);
    if (!tasks.is_fallback) is_left_ = host_.constant(1);
    Register fits = is_left_;
    const auto require = [&](Register condition) { fits = host_.apply("and", {fits, condition}); };
    if (tasks.condition) {
      Registers packed;
      for (const int64_t buffer : tasks.packing.buffers) packed.push_back(data_.at(buffer));
      require(host_.add(Action::AreAligned, packed));
      require(host_(tasks.condition));
    }
    if (tasks.longest_row > 0) {  // a shorter row would leave threads of its one warp idle
      const Register warp = host_.constant(detail::cuda::kWarp);
      require(host_.apply("less_equal", {warp, host_(lanes_of(launch.body[0])[0][1])}));
    }
    is_left_ = host_.apply("xor", {is_left_, fits});
    host_.only_if(fits, [&] { write_launch(launch); });
  }

  bool adds_reals_atomically(const Statement& launch) const {
    const std::vector<const Write*> writes = writes_in(launch.body);
    return std::any_of(writes.begin(), writes.end(), [this](const Write* write) {
      return write->mode == Write::Mode::Merge &&
             program_.buffers[write->buffer].type == Type::Real;
    });
  }

  struct WideTotals {
    Register are_needed, data;
  };

  // Zeros for float64 sums, if so many atomic updates would make float32 ones lose their later
  // terms. The updates may all go to one element, and for a small buffer the totals cost little.
  WideTotals wide_totals(const Share& share) {
    constexpr int64_t kSmall = 1 << 14, kShortSum = 128, kShortSumIfSmall = 16;
    const Register size = element_count(share.buffer);
    Register updates = host_.constant(0);
    for (const auto& [factor, extents] : share.updates) {
      Registers factors = host_(extents);
      factors.push_back(host_.constant(factor));
      updates =
          host_.apply("fma", {host_.constant(1), host_.add(Action::Volume, factors), updates});
    }
    const Register short_sum =
        host_.apply("select", {host_.apply("less_equal", {size, host_.constant(kSmall)}),
                               host_.constant(kShortSumIfSmall), host_.constant(kShortSum)});
    const Register needed = host_.apply("less", {host_.apply("mul", {short_sum, size}), updates});
    const Registers count = {host_.apply("mul", {needed, size}), host_.constant(sizeof(double))};
    const Register memory = host_.add(Action::Workspace, count, 2);
    host_.add(Action::Zero, {memory, count[0], count[1]});
    return {needed, host_.apply("mul", {needed, memory})};
  }

  // For a loop whose bounds only the device knows. Any tiling is right for any number of terms.
  // The points of a sparse product, for one, share out the largest axis.
  Register guess_terms(Register points) {
    constexpr int64_t kFewest = 1024;
    const Register share = host_.apply("floor_div", {largest_size_, points});
    return host_.apply("maximum", {share, host_.constant(kFewest)});
  }

  // `boxes` are as in WrittenKernel.
  Registers describe_tiles(const Statement& launch, const Registers& boxes) {
    const auto* first = launch.body[0].body[0].as<Sums>();
    Registers operands = {
        host_.constant(launch.as<Tasks>()->lanes_are_adjacent),
        host_.constant(first != nullptr && first->totals[0].order >= Order::Sequential),
        host_.constant(static_cast<int64_t>(launch.body.size()))};
    auto terms = boxes.begin() + 1;
    for (const Statement& phase : launch.body) {
      const auto* sums = phase.body[0].as<Sums>();
      operands.push_back(has_term_box(phase) ? *terms++ : guess_terms(boxes[0]));
      operands.push_back(host_.constant(sums ? static_cast<int64_t>(sums->totals.size()) : 0));
    }
    return operands;
  }

  void write_launch(const Statement& launch) {
    const Tasks& tasks = *launch.as<Tasks>();
    const std::string name = next_name(form_of(launch));
    const WrittenKernel kernel = write_kernel(tree_, glossary_, launch, name);
    Registers boxes;
    for (const Values& variables : kernel.boxes) boxes.push_back(box(lengths(variables)));
    Registers arguments = boxes, counts = boxes;
    for (const int64_t buffer : kernel.buffers) {
      arguments.push_back(data_.at(buffer));
      counts.push_back(element_count(buffer));
    }
    for (const Value argument : kernel.arguments) arguments.push_back(host_.argument(argument));
    if (adds_reals_atomically(launch)) host_.add(Action::AllowAnyOrder, {boxes[0]});
    std::vector<WideTotals> totals;
    for (const Share& share : tasks.shares) {
      arguments.push_back(totals.emplace_back(wide_totals(share)).data);
    }

    Registers operands = add_kernel({name, kernel.code}, kernel.scale, counts);
    Action action = Action::OverPoints;
    if (tasks.longest_row > 0) {
      action = Action::OverRows;
      append(operands, lengths(lanes_of(launch.body[0])));
    } else if (uses_tiles(launch)) {
      action = Action::OverTiles;
      append(operands, describe_tiles(launch, boxes));
    }
    append(operands, arguments);
    host_.add(action, operands);

    for (size_t k = 0; k < totals.size(); ++k) {
      const int64_t buffer = tasks.shares[k].buffer;
      host_.only_if(totals[k].are_needed, [&] {
        const std::string own = next_name("totals");
        over_elements({own, write_totals_kernel(tree_, buffer, own)}, element_count(buffer),
                      {data_.at(buffer), totals[k].data});
      });
    }
  }

  // What the host has no time to check is left to the device.
  void check_on_host(const Statement& launch) {
    const Registers inputs = host_(those(topological(values_in({launch})), [](Value node) {
      return node.free_variables().empty() && !node.is_constant();
    }));
    const Register is_partial = host_.add_with_body(
        Action::Check, inputs, [&](Register /*unused*/) { write_checks({launch}); });
    host_.only_if(is_partial, [&] { write_launch(launch); });
  }

  void write_checks(const Block& block) {
    for (const Statement& statement : block) {
      const auto write_body = [&] { write_checks(statement.body); };
      if (const auto* check = statement.as<Check>()) {
        host_.only_if(host_(check->failed), [&] { raise(*check); });
      } else if (const auto* branch = statement.as<If>()) {
        host_.only_if(host_(branch->condition), write_body);
      } else {
        host_.for_each_point(statement.variables, write_body);
      }
    }
  }

  void raise(const Check& check) {
    const Fault& fault = program_.faults[check.fault];
    Registers operands = {
        host_.constant(fault.is_index_error ? TORCH_OPS_INDEX_ERROR : TORCH_OPS_RUNTIME_ERROR),
        host_.constant(static_cast<int64_t>(plan_.messages.size()))};
    plan_.messages.push_back(printf_format(fault));
    append(operands, host_(check.reported));
    operands.resize(4, host_.constant(0));
    host_.add(Action::Raise, operands);
  }

  LaunchPlan& plan_;
  const Tree& tree_;
  const Program& program_;
  const std::string stem_;
  const Glossary glossary_;
  PlanWriter host_;
  std::map<int64_t, Register> data_;
  Register largest_size_ = 0;
  Register is_left_ = 0;  // whether no form of the current launch has run yet
};

void write_either(PlanWriter& host, Register condition, const std::function<void()>& first,
                  const std::function<void()>& second) {
  host.only_if(condition, first);
  host.only_if(host.negated(condition), second);
}

void write_program(LaunchPlan& plan, const Program& program, const Variant& variant,
                   const std::string& stem) {
  const Tree own_loops = schedule(program, variant, kGpu);
  const auto write_own_loops = [&] { TreeWriter(plan, own_loops, stem).write(); };
  if (!has_products(program, variant, with_products(kGpu))) return write_own_loops();
  const Tree products = schedule(program, variant, with_products(kGpu));
  TreeWriter writer(plan, products, stem);
  PlanWriter& host = writer.host();
  write_either(
      host, host.apply("and", {host.add(Action::CanMultiply, {}), host(products_pay(products))}),
      [&] { writer.write(); }, write_own_loops);
}

}  // namespace

LaunchPlan emit(const Program& program, const Variant& variant, const std::string& name) {
  LaunchPlan plan;
  const std::string stem = Names().after(name);
  const auto write_general = [&] { write_program(plan, program, variant, stem); };
  if (const auto even = with_even_splits(program)) {
    PlanWriter host(plan, even->first, TORCH_OPS_FLOAT64);
    write_either(
        host, host(even->second), [&] { write_program(plan, even->first, variant, stem); },
        write_general);
  } else {
    write_general();
  }
  return plan;
}

}  // namespace torch_ops::cuda
