// Runs a function written for MindSpore's custom-operator C ABI as a kernel of ours.
#pragma once

#include <torch_ops/detail/call.h>
#include <torch_ops/foreign/instance.h>
#include <torch_ops/foreign/symbols.h>

namespace torch_ops::detail::foreign {

struct DtypeRow {
  torch_ops_dtype dtype;
  const char* name;
  int type_id;  // MindSpore's TypeId
};

inline constexpr DtypeRow kDtypes[] = {
    {TORCH_OPS_BOOL, "bool", 30},           {TORCH_OPS_INT8, "int8", 32},
    {TORCH_OPS_INT16, "int16", 33},         {TORCH_OPS_INT32, "int32", 34},
    {TORCH_OPS_INT64, "int64", 35},         {TORCH_OPS_UINT8, "uint8", 37},
    {TORCH_OPS_FLOAT16, "float16", 42},     {TORCH_OPS_FLOAT32, "float32", 43},
    {TORCH_OPS_FLOAT64, "float64", 44},     {TORCH_OPS_BFLOAT16, "bfloat16", 45},
    {TORCH_OPS_COMPLEX64, "complex64", 48}, {TORCH_OPS_COMPLEX128, "complex128", 49},
};

inline const DtypeRow& row_of(torch_ops_dtype dtype) {
  for (const DtypeRow& row : kDtypes) {
    if (row.dtype == dtype) return row;
  }
  throw Failure(TORCH_OPS_RUNTIME_ERROR, "the foreign ABI has no name for dtype ", dtype);
}

// The parallel arrays that describe a call's tensors. They are copies, as the ABI's are not const.
struct Parameters {
  std::vector<void*> data;
  std::vector<int> ranks;
  Rows<int64_t> extents;
  std::vector<int64_t*> shapes;
  std::vector<const char*> dtypes;

  void add(void* pointer, const int64_t* sizes, int rank, torch_ops_dtype dtype) {
    data.push_back(pointer);
    ranks.push_back(rank);
    extents.emplace_back(sizes, sizes + rank);
    extents.back().push_back(1);  // so that a scalar's shape is not null
    shapes.push_back(extents.back().data());
    dtypes.push_back(row_of(dtype).name);
  }
};

class Function {
 public:
  // With `infers`, the library gives the outputs' shapes and dtypes, and the call has no outputs.
  Function(const char* name, Symbols symbols, int inputs, int outputs, bool infers)
      : name_(name), symbols_(symbols), inputs_(inputs), outputs_(outputs), infers_(infers) {}

  void run(const torch_ops_call* call, const std::vector<Attribute>& attributes) {
    Parameters parameters;
    for (int k = 0; k < inputs_ + (infers_ ? 0 : outputs_); ++k) {
      const torch_ops_tensor& tensor = call->tensors[k];
      parameters.add(tensor.data, tensor.sizes, tensor.rank, tensor.dtype);
    }
    if (infers_ && (!allocate_outputs(call, attributes, parameters) || call->shapes_only != 0))
      return;

    Lease lease(*this, call, parameters, attributes);
    for (const size_t bytes : lease.instance().workspace_bytes()) {
      const auto size = static_cast<int64_t>(bytes);
      // MindSpore rounds up like this, and some kernels that ask for too little rely on it.
      constexpr int64_t kUnit = 512;
      void* memory = call->workspace(call, (size / kUnit + 1) * kUnit);
      if (memory == nullptr) return;
      parameters.add(memory, &size, 1, TORCH_OPS_UINT8);
    }
    using Run = int (*)(int, void**, int*, int64_t**, const char**, void*, void*);
    check_code("", reinterpret_cast<Run>(symbols_.run)(
                       static_cast<int>(parameters.data.size()), parameters.data.data(),
                       parameters.ranks.data(), parameters.shapes.data(), parameters.dtypes.data(),
                       call->stream, static_cast<Extra*>(&lease.instance())));
  }

 private:
  struct Initialised {
    Instance instance;
    std::string key;
  };

  // Init sizes its workspaces for one set of shapes, dtypes and attributes, so each set has its own
  // instance. A call takes the instance out of the pool: no two threads share a kernel's state.
  class Lease {
   public:
    Lease(Function& function, const torch_ops_call* call, Parameters& parameters,
          const std::vector<Attribute>& attributes)
        : function_(function), held_(new Initialised{Instance(attributes), {}}) {
      try {
        held_->key = key_of(call, parameters, held_->instance);
        if (!exchange_for_idle()) function.initialise(parameters, held_->instance);
      } catch (...) {
        delete held_;
        throw;
      }
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { delete __atomic_exchange_n(&slot(), held_, __ATOMIC_ACQ_REL); }

    Instance& instance() { return held_->instance; }

   private:
    // The pool is a direct-mapped cache: bounded, and free of locks that a fork could inherit.
    Initialised*& slot() {
      return function_.idle_[std::hash<std::string>()(held_->key) % kPoolSize];
    }

    bool exchange_for_idle() {
      Initialised* idle = __atomic_exchange_n(&slot(), nullptr, __ATOMIC_ACQ_REL);
      const bool matches = idle != nullptr && idle->key == held_->key;
      if (matches) std::swap(idle, held_);
      delete idle;
      return matches;
    }

    Function& function_;
    Initialised* held_;
  };

  static std::string key_of(const torch_ops_call* call, const Parameters& parameters,
                            const Instance& instance) {
    std::string key = instance.fingerprint();
    for (const auto& sizes : parameters.extents) {
      Instance::append_items(key, sizes.data(), sizes.size());
    }
    for (const char* dtype : parameters.dtypes) key += dtype;
    // What Init made may lie on one GPU, and work on another stream may still be using it.
    Instance::append_items(key, &call->gpu, 1);
    Instance::append_items(key, &call->stream, 1);
    return key;
  }

  void initialise(Parameters& parameters, Instance& instance) const {
    if (symbols_.init == nullptr) return;
    using Init = int (*)(int*, int64_t**, const char**, Extra*);
    check_code("Init", reinterpret_cast<Init>(symbols_.init)(parameters.ranks.data(),
                                                             parameters.shapes.data(),
                                                             parameters.dtypes.data(), &instance));
  }

  // Calls an inference function, which returns one Result, or a vector if there are several
  // outputs.
  template <class Result, class... Arguments>
  std::vector<Result> infer(const char* suffix, void* symbol,
                            const std::vector<Attribute>& attributes,
                            Arguments... arguments) const {
    Instance fresh(attributes);
    if (outputs_ == 1) {
      return {reinterpret_cast<Result (*)(Arguments..., Extra*)>(symbol)(arguments..., &fresh)};
    }
    auto results = reinterpret_cast<std::vector<Result> (*)(Arguments..., Extra*)>(symbol)(
        arguments..., &fresh);
    if (results.size() != static_cast<size_t>(outputs_)) {
      throw Failure(TORCH_OPS_RUNTIME_ERROR, name_, suffix, " describes ", results.size(),
                    " outputs, but the return annotation has ", outputs_);
    }
    return results;
  }

  // Without InferType, the outputs take the first input's dtype.
  std::vector<int> infer_type_ids(const torch_ops_call* call,
                                  const std::vector<Attribute>& attributes) const {
    std::vector<int> ids(inputs_);
    for (int k = 0; k < inputs_; ++k) ids[k] = row_of(call->tensors[k].dtype).type_id;
    if (symbols_.infer_type == nullptr) return std::vector<int>(outputs_, ids.at(0));
    return infer<int>("InferType", symbols_.infer_type, attributes, ids);
  }

  torch_ops_dtype dtype_of(int type_id) const {
    for (const DtypeRow& row : kDtypes) {
      if (row.type_id == type_id) return row.dtype;
    }
    throw Failure(TORCH_OPS_RUNTIME_ERROR, name_, "InferType returned the TypeId ", type_id,
                  ", which is no supported dtype; give the operator shapes with a dtype prefix");
  }

  // False if the host could not allocate one.
  bool allocate_outputs(const torch_ops_call* call, const std::vector<Attribute>& attributes,
                        Parameters& parameters) const {
    if (symbols_.infer_shape == nullptr) {
      throw Failure(TORCH_OPS_RUNTIME_ERROR, "the library has no ", name_,
                    "InferShape, so the operator needs a shape string");
    }
    const auto shapes =
        infer<std::vector<int64_t>>("InferShape", symbols_.infer_shape, attributes,
                                    parameters.ranks.data(), parameters.shapes.data());
    const std::vector<int> type_ids = infer_type_ids(call, attributes);
    for (int k = 0; k < outputs_; ++k) {
      for (const int64_t size : shapes[k]) {
        if (size >= 0) continue;
        throw Failure(TORCH_OPS_RUNTIME_ERROR, name_, "InferShape returned ", shapes[k],
                      " for output ", k, ", but every size must be known before the kernel runs");
      }
      const auto rank = static_cast<int>(shapes[k].size());
      const torch_ops_dtype dtype = dtype_of(type_ids[k]);
      const torch_ops_tensor* output =
          call->allocate_output(call, k, dtype, rank, shapes[k].data());
      if (output == nullptr) return false;
      parameters.add(output->data, output->sizes, rank, dtype);
    }
    return true;
  }

  void check_code(const char* suffix, int code) const {
    if (code == 0) return;
    throw Failure(TORCH_OPS_RUNTIME_ERROR, name_, suffix, " returned the error code ", code);
  }

  static constexpr size_t kPoolSize = 61;

  const char* name_;
  Symbols symbols_;
  int inputs_;
  int outputs_;
  bool infers_;
  Initialised* idle_[kPoolSize] = {};  // never freed: at exit the CUDA runtime may be gone
};

}  // namespace torch_ops::detail::foreign
