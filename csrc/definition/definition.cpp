#include "definition/definition.h"

#include <stdexcept>

#include "definition/format1/format1.h"
#include "formula/transcript.h"

namespace torch_ops {
namespace {

constexpr std::string_view kPathFormat = ":2";

std::string pointwise_shapes(const Program& program) {
  std::string sides[2];
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role == Role::Temporary) continue;
    std::string& side = sides[buffer.role == Role::Output];
    if (!side.empty()) side += ", ";
    side += buffer.type == Type::Int ? "int64" : buffer.type == Type::Bool ? "bool" : "";
    side += "[...]";
  }
  return sides[0] + " -> " + sides[1];
}

std::vector<Operand> operands_of(const Signature& signature) {
  std::vector<Operand> operands;
  for (const auto* tensors : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& tensor : *tensors) operands.push_back({tensor.rank(), tensor.batched});
  }
  return operands;
}

std::set<size_t> summed_sizes(const Program& program) {
  std::set<size_t> sizes;
  for (const Value node : topological(program.roots())) {
    for (size_t k = 1; node.kind() == Kind::Reduce && k < node.operands().size(); ++k) {
      if (node[k][1].kind() == Kind::Size) sizes.insert(node[k][1].integer());
    }
  }
  return sizes;
}

// A kernel trusts the host to pass what its program expects, so a stored pair must agree.
void check_agreement(const Signature& signature, const Program& program) {
  std::vector<size_t> declared{signature.sizes.size(), signature.attributes.size(),
                               signature.inputs.size()};
  for (const Operand& operand : operands_of(signature)) declared.push_back(operand.rank);
  std::vector<size_t> found{program.sizes.size(), program.attributes.size(),
                            program.buffers_with(Role::Input).size()};
  for (const Role role : {Role::Input, Role::Output}) {
    for (const int64_t k : program.buffers_with(role)) {
      found.push_back(program.buffers[k].shape.size());
    }
  }
  if (declared != found) throw std::invalid_argument("the program does not fit its signature");
}

void check_parameters(const Signature& signature, const KernelDescription& description) {
  if (description.aten && signature.has_shaped_lists) {
    throw std::invalid_argument("with aten=True, a list of tensors needs no shape string; drop it");
  }
  if (description.aten) return;
  for (const auto* tensors : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& tensor : *tensors) {
      if (!tensor.list || signature.has_shapes()) continue;
      throw std::invalid_argument("'" + tensor.name + "' is a list, which needs aten=True");
    }
  }
  for (const Parameter& attribute : signature.attributes) {
    const ParameterType type = row_of(attribute.type).unless_none;
    if (type != ParameterType::DType && type != ParameterType::Device) continue;
    throw std::invalid_argument("'" + attribute.name + "' is " + row_of(type).expected +
                                ", which needs aten=True: other kernels make no tensors");
  }
}

}  // namespace

Definition::Pointer Definition::formula(std::string name, std::string file,
                                        const Signature& signature, Program program,
                                        std::string transcript, OutputLayout layout) {
  Definition definition;
  definition.output_layout_ = layout;
  definition.transcript_ = std::move(transcript);
  definition.name_ = std::move(name);
  definition.file_ = std::move(file);
  Declaration declaration = signature.declaration;
  if (!declaration.shapes) declaration.shapes = pointwise_shapes(program);
  definition.signature_ = parse_signature(std::move(declaration));
  check_formula_signature(definition.signature_);
  check_agreement(definition.signature_, program);
  definition.summed_sizes_ = summed_sizes(program);
  std::vector<bool> batched;
  for (const Operand& operand : operands_of(definition.signature_)) {
    batched.push_back(operand.batched);
  }
  definition.routine_ = std::make_shared<Routine>(definition.name_, std::move(program), batched);
  return finish(std::move(definition));
}

Definition::Pointer Definition::kernel(std::string name, std::string file, Signature signature,
                                       KernelDescription description) {
  check_parameters(signature, description);
  Definition definition;
  definition.name_ = std::move(name);
  definition.file_ = std::move(file);
  definition.signature_ = std::move(signature);
  definition.description_ = std::move(description);
  return finish(std::move(definition));
}

Definition::Pointer Definition::with_backward(BackwardRule rule) const {
  Definition definition = *this;
  definition.backward_ = std::move(rule);
  return finish(std::move(definition));
}

Definition::Pointer Definition::finish(Definition definition) {
  definition.operands_ = operands_of(definition.signature_);
  if (definition.code_hash_.empty()) {
    definition.code_hash_ = digest(definition.serialize_code());
    definition.fingerprint_ = definition.make_fingerprint();
  }
  const BackwardRule& rule = definition.backward_;
  definition.hash_ =
      digest(definition.code_hash_ + std::to_string(static_cast<int>(rule.kind)) + rule.name);
  return std::make_shared<const Definition>(std::move(definition));
}

std::string Definition::make_fingerprint() const {
  if (!routine_) return code_hash_;
  if (format() == Format::One) return routine_->hash();
  std::string text = signature_.declaration.shapes.value_or("") + '\n';
  for (const Parameter& parameter : signature_.parameters()) {
    text += parameter.name + ' ' + std::to_string(static_cast<int>(parameter.type)) + '\n';
  }
  return digest(text + transcript_);
}

Definition::Pointer Definition::in_format_1() const {
  if (!routine_) return with_backward(backward_);
  const Pointer& plain = in_format_1_->get([this] {
    return formula(name_, file_, signature_,
                   format() == Format::One
                       ? format1::as_traced(routine_->program())
                       : normalize(replay(signature_, transcript_, Format::One)),
                   "", output_layout_);
  });
  return plain->with_backward(backward_);
}

bool Definition::has_hash_in_any_format(std::string_view hash) const {
  return hash == hash_ || (format() != Format::One && hash == in_format_1()->hash());
}

std::string Definition::located(std::string_view message) const {
  return name_ + " (defined in " + file_ + "): " + std::string(message);
}

std::string stored_path(const Routine& routine) {
  return routine.parent() == nullptr ? "" : std::string(kPathFormat) + routine.path();
}

bool is_path_of_format_1(std::string_view stored) { return stored.substr(0, 1) == "/"; }

const Routine& follow_stored_path(const Definition& definition, std::string_view stored) {
  const Routine& formula = *definition.routine();
  if (is_path_of_format_1(stored)) {
    return formula.follow(format1::follow(*definition.in_format_1()->routine(), stored).path());
  }
  if (!stored.empty() && stored.substr(0, stored.find('/')) != kPathFormat) {
    throw std::invalid_argument(
        definition.located("its gradient was stored by a later torch-ops; upgrade this one"));
  }
  return formula.follow(stored);
}

}  // namespace torch_ops
