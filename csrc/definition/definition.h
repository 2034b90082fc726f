// An operator's definition: immutable, serialisable and named by its content.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "definition/routine.h"
#include "signature/signature.h"

namespace torch_ops {

// A hand-written or foreign kernel, as far as a host must know it.
struct KernelDescription {
  bool strided = false;    // takes any strides
  bool zeroed = true;      // outputs arrive as zeros
  bool aten = false;       // takes and returns at::Tensors
  bool fold_batch = true;  // `...` arrives as one axis; otherwise as it is, broadcast and row-major
  // Whatever else shapes the code: the symbol, flags, digests of the sources. Hosts only hash and
  // store it. Kernels in a wheel are found by that hash, so it must hold no absolute path.
  std::map<std::string, std::string> properties;
};

// What replaces or supplies the derived gradient.
struct BackwardRule {
  enum class Kind : uint8_t { None, Operator, HostFunction };
  Kind kind = Kind::None;
  std::string name;  // the operator's qualified name, or a digest of the function
};

// The memory order of a formula's outputs.
enum class OutputLayout : uint8_t {
  Default,  // the named axes innermost and row-major
  Input,    // as the inputs of their rank
};

class Definition {
 public:
  using Pointer = std::shared_ptr<const Definition>;

  // `name` is "library::operator". `file` is where the kernel is written: it is for messages, and
  // not hashed. Both throw std::invalid_argument.
  // A formula's program is normalised, and was built from `transcript`, which only format 1 lacks.
  // If its signature has no shapes, it becomes pointwise, with the program's outputs.
  static Pointer formula(std::string name, std::string file, const Signature& signature,
                         Program program, std::string transcript,
                         OutputLayout layout = OutputLayout::Default);
  static Pointer kernel(std::string name, std::string file, Signature signature,
                        KernelDescription description);
  Pointer with_backward(BackwardRule rule) const;

  // Versioned text with no NUL. What any release wrote, every later one reads.
  std::string serialize() const;
  static Pointer deserialize(std::string_view text);  // throws std::invalid_argument

  const std::string& name() const { return name_; }
  const std::string& file() const { return file_; }
  const Signature& signature() const { return signature_; }
  const Routine* routine() const { return routine_.get(); }  // null unless it is a formula
  const KernelDescription& description() const { return description_; }
  OutputLayout output_layout() const { return output_layout_; }
  // Whether a formula has a reduction over that named size.
  bool is_summed_over(size_t size) const { return summed_sizes_.count(size) != 0; }
  const BackwardRule& backward() const { return backward_; }
  const std::vector<Operand>& operands() const { return operands_; }  // inputs, then outputs

  const std::string& hash() const { return hash_; }            // of all but the file
  const std::string& code_hash() const { return code_hash_; }  // nor the backward

  // What a wheel's kernels must have been built from. For a formula, that leaves out its name, its
  // defaults, its dtypes and its layout.
  const std::string& fingerprint() const { return fingerprint_; }

  // Hand-written kernels are stored alike in both, and count as format 1.
  Format format() const { return transcript_.empty() ? Format::One : Format::Two; }
  // What the same Python defined in format 1, to recognise the wheels and graphs of that time.
  Pointer in_format_1() const;
  bool has_hash_in_any_format(std::string_view hash) const;

  // "demo::heat (defined in ops.py:12): " and the message.
  std::string located(std::string_view message) const;

 private:
  Definition() = default;
  static Pointer finish(Definition definition);
  std::string serialize_code() const;
  std::string make_fingerprint() const;

  std::string name_, file_;
  Signature signature_;
  std::shared_ptr<const Routine> routine_;
  KernelDescription description_;
  OutputLayout output_layout_ = OutputLayout::Default;
  std::set<size_t> summed_sizes_;
  BackwardRule backward_;
  std::vector<Operand> operands_;
  std::string hash_, code_hash_, fingerprint_;
  std::string transcript_;
  // With no backward, so that all definitions of one code share it.
  std::shared_ptr<Lazy<Pointer>> in_format_1_ = std::make_shared<Lazy<Pointer>>();
};

// A derivative's path as graphs store it, with the format first: ":2/vjp.10.1". Empty for the
// formula itself.
std::string stored_path(const Routine& routine);
bool is_path_of_format_1(std::string_view stored);
// Reads a stored path of any format. Throws std::invalid_argument.
const Routine& follow_stored_path(const Definition& definition, std::string_view stored);

}  // namespace torch_ops
