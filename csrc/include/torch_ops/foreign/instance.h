// One initialised use of a foreign kernel: its attributes, and what its Init made of them.
#pragma once

#include <string.h>

#include <torch_ops/foreign/extra.h>
#include <torch_ops/kernel.h>

namespace torch_ops::detail::foreign {

class Attribute {
 public:
  using Name = const char*;
  Attribute(Name name, bool value) : name_(name), type_("bool"), integers_{{value ? 1 : 0}} {}
  Attribute(Name name, int64_t value) : name_(name), type_("int"), integers_{{value}} {}
  Attribute(Name name, double value)
      : name_(name), type_("float"), reals_{{static_cast<float>(value)}} {}
  Attribute(Name name, std::string_view value) : name_(name), type_("str"), text_(value) {}
  Attribute(Name name, Span<const int64_t> values) : name_(name), type_("list[int]") {
    integers_.emplace_back(values.begin(), values.end());
  }
  Attribute(Name name, Span<const double> values) : name_(name), type_("list[float]") {
    reals_.emplace_back(values.begin(), values.end());
  }
  Attribute(Name name, Rows<int64_t> rows)
      : name_(name), type_("list[list[int]]"), integers_(std::move(rows)) {}
  Attribute(Name name, Rows<float> rows)
      : name_(name), type_("list[list[float]]"), reals_(std::move(rows)) {}

 private:
  friend class Instance;

  std::string_view name_;
  std::string_view type_;  // as Python spells it
  Rows<int64_t> integers_;
  Rows<float> reals_;
  std::string text_;
};

class Instance final : public Extra {
 public:
  explicit Instance(std::vector<Attribute> attributes) : attributes_(std::move(attributes)) {}
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() override { delete state_; }

  const std::vector<size_t>& workspace_bytes() const { return workspace_bytes_; }

  // Bytes that are equal exactly when the attributes that can vary between calls are.
  std::string fingerprint() const {
    std::string bytes;
    for (const Attribute& attribute : attributes_) {
      for (const auto& row : attribute.integers_) append_items(bytes, row.data(), row.size());
      for (const auto& row : attribute.reals_) append_items(bytes, row.data(), row.size());
      append_items(bytes, attribute.text_.data(), attribute.text_.size());
    }
    return bytes;
  }

  template <class T>
  static void append_items(std::string& bytes, const T* items, size_t count) {
    bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
    if (count > 0) bytes.append(reinterpret_cast<const char*>(items), count * sizeof(T));
  }

  // NOLINTBEGIN(performance-unnecessary-value-param): the ABI passes names by value.
  bool HasAttr(std::string name) override { return find(name) != nullptr; }
  bool GetAttrBool(std::string name) override { return get(name, "bool").integers_[0][0] != 0; }
  int64_t GetAttrInt(std::string name) override { return get(name, "int").integers_[0][0]; }
  float GetAttrFloat(std::string name) override { return get(name, "float").reals_[0][0]; }
  std::string GetAttrStr(std::string name) override { return get(name, "str").text_; }
  std::vector<int64_t> GetAttrIntVec(std::string name) override {
    return get(name, "list[int]").integers_[0];
  }
  std::vector<float> GetAttrFloatVec(std::string name) override {
    return get(name, "list[float]").reals_[0];
  }
  Rows<int64_t> GetAttrInt2DVec(std::string name) override {
    return get(name, "list[list[int]]").integers_;
  }
  Rows<float> GetAttrFloat2DVec(std::string name) override {
    return get(name, "list[list[float]]").reals_;
  }
  // NOLINTEND(performance-unnecessary-value-param)

 private:
  const Attribute* find(std::string_view name) const {
    for (const Attribute& attribute : attributes_) {
      if (attribute.name_ == name) return &attribute;
    }
    return nullptr;
  }

  const Attribute& get(std::string_view name, std::string_view type) const {
    const Attribute* attribute = find(name);
    if (attribute == nullptr) {
      const bool nested = type.substr(0, 9) == "list[list";
      throw Failure(TORCH_OPS_RUNTIME_ERROR, "the kernel reads the attribute '", name,
                    "', which the operator lacks; add it to ",
                    nested ? "attributes=" : "the parameters", " as a ", type);
    }
    if (attribute->type_ != type) {
      throw Failure(TORCH_OPS_RUNTIME_ERROR, "the kernel reads the attribute '", name, "' as ",
                    type, ", but the operator declares it ", attribute->type_);
    }
    return *attribute;
  }

  std::vector<Attribute> attributes_;
};

}  // namespace torch_ops::detail::foreign
