// What an operator takes and gives: its parameters, and the shape string parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "signature/dtype.h"

namespace torch_ops {

inline constexpr int kMaxParameters = 64;
inline constexpr int kMaxOutputs = 64;
inline constexpr int kMaxNamedAxes = 16;
inline constexpr int kMaxAxes = 64;
inline constexpr int kMaxBrackets = 32;

enum class ParameterType : uint8_t {
  Tensor,
  OptionalTensor,
  TensorList,
  Float,
  Int,
  Bool,
  String,
  IntList,
  FloatList,
  // The rest are for hand-written kernels in PyTorch. Definitions store these numbers: only append.
  BoolList,
  StringList,
  DType,
  Device,
  OptionalFloat,
  OptionalInt,
  OptionalBool,
  OptionalString,
  OptionalDType,
  OptionalDevice,
};

// A dtype is PyTorch's number for it, a device is its name, and a list of bools is one of integers.
using AttributeValue = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>,
                                    std::vector<double>, std::vector<std::string>>;

struct ParameterTypeRow {
  ParameterType type;
  const char* name;      // as Python's side calls it
  const char* expected;  // for messages: "a list of ints"
  const char* schema;    // in PyTorch's schemas
  AttributeValue blank;  // zero or empty, in the alternative that such an attribute holds
  ParameterType unless_none = type;  // Float, in the row of OptionalFloat
};
const std::vector<ParameterTypeRow>& parameter_types();
const ParameterTypeRow& row_of(ParameterType type);

struct Parameter {
  std::string name;
  ParameterType type = ParameterType::Tensor;
  std::optional<AttributeValue> default_value;  // of an attribute; the alternative fits `type`
  bool mutated = false;
  int index = 0;  // among the inputs, or among the attributes; set by `parse_signature`

  bool is_tensor() const { return type <= ParameterType::TensorList; }
  bool is_optional_attribute() const { return type >= ParameterType::OptionalFloat; }
};

// What the user wrote. This, and not the parsed form, is what gets stored.
struct Declaration {
  std::vector<Parameter> parameters;
  std::optional<std::string> shapes;
  std::vector<DType> dtypes;           // allowed for tensors with no prefix, or a capital letter
  std::vector<ParameterType> results;  // without shapes: Tensor or TensorList, for each output
};

struct SizeExpression {
  // FloorDiv floors. There is no negation: `-n` is `0 - n`.
  enum class Op : uint8_t { Constant, Size, Attribute, Add, Sub, Mul, FloorDiv };
  struct Term {
    Op op;
    int64_t value;  // the constant, or the index in Signature::sizes or Signature::attributes
  };
  std::vector<Term> postfix;
  std::string text;

  bool is(Op leaf) const { return postfix.size() == 1 && postfix[0].op == leaf; }
};

struct TensorSpec {
  std::string name;      // outputs are "out", or "out0", "out1", ...
  bool batched = false;  // has `...`
  std::vector<SizeExpression> axes;
  std::optional<DType> dtype;  // a fixed prefix
  int group = 0;               // otherwise its index in Signature::groups
  bool optional = false;
  bool list = false;
  bool mutated = false;
  bool saved = false;

  int rank() const { return static_cast<int>(axes.size()); }
};

// A name that is no whole axis of any input, but is linear in this one, as n is in `2 * n + 1`.
struct SolvedSize {
  int64_t size;
  int input;
  int axis;
};

// Without shapes every tensor is described as `[...]`, and nothing is checked or promoted. With
// shapes and lists, the shapes hold at each position of the lists, and every output is a list.
struct Signature {
  Declaration declaration;
  std::vector<TensorSpec> inputs;
  std::vector<Parameter> attributes;
  std::vector<TensorSpec> outputs;  // the `saved` ones too; may be empty if an input is mutated
  std::vector<std::string> sizes;   // in order of first appearance
  std::vector<SolvedSize> solved;   // each needs only whole axes and those before it
  std::vector<std::string> groups;  // of tensors promoted together: "" (no prefix), then letters
  bool has_shaped_lists = false;

  bool has_shapes() const { return declaration.shapes.has_value(); }
  const std::vector<Parameter>& parameters() const { return declaration.parameters; }
};

// Throws std::invalid_argument, saying what was expected and where.
Signature parse_signature(Declaration declaration);

// Refuses, in the same way, what only a hand-written kernel may declare.
void check_formula_signature(const Signature& signature);

// "T[..., h, w - 1]"
std::string to_string(const Signature& signature, const TensorSpec& tensor);

}  // namespace torch_ops
