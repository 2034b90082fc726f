// The binary contract between a host (PyTorch, NumPy, TensorFlow) and a kernel.
//
// The host owns everything that a call points to, for the length of the call. No exception crosses
// in either direction. Released fields never move: a later version only appends.
#pragma once

#include <stdint.h>

#define TORCH_OPS_ABI_VERSION 1

extern "C" {

enum torch_ops_dtype : int32_t {
  TORCH_OPS_BOOL = 0,
  TORCH_OPS_UINT8 = 1,
  TORCH_OPS_INT8 = 2,
  TORCH_OPS_INT16 = 3,
  TORCH_OPS_INT32 = 4,
  TORCH_OPS_INT64 = 5,
  TORCH_OPS_FLOAT16 = 6,
  TORCH_OPS_BFLOAT16 = 7,
  TORCH_OPS_FLOAT32 = 8,
  TORCH_OPS_FLOAT64 = 9,
  TORCH_OPS_COMPLEX64 = 10,
  TORCH_OPS_COMPLEX128 = 11,
};

enum torch_ops_status : int32_t {
  TORCH_OPS_OK = 0,
  TORCH_OPS_RUNTIME_ERROR = 1,
  TORCH_OPS_INDEX_ERROR = 2,
  // A host may take these for TORCH_OPS_RUNTIME_ERROR.
  TORCH_OPS_VALUE_ERROR = 3,
  TORCH_OPS_TYPE_ERROR = 4,
  TORCH_OPS_NOT_IMPLEMENTED_ERROR = 5,
};

// A list of tensors is one of rank 1, whose elements are torch_ops_tensors.
struct torch_ops_tensor {
  void* data;
  const int64_t* sizes;
  const int64_t* strides;  // in elements
  int32_t rank;            // -1 for an optional tensor that was not given
  torch_ops_dtype dtype;
};

// The definition says which member holds the value. None has `items`, and -1 for their length.
struct torch_ops_attribute {
  double real;
  int64_t integer;    // also a bool, and the length of `items`
  const void* items;  // a string's chars, or a list's int64_t, double, bool or, for strings, these
};

// One of the three arrays of a product. Offsets and strides are in elements.
struct torch_ops_matrix {
  const void* data;
  torch_ops_dtype dtype;
  int64_t offset;
  const int64_t* strides;  // along each loop; 0 if it ignores that loop
};

// At each point of some loops, result += left * right. The result overlaps neither operand.
struct torch_ops_product {
  int32_t rank;
  const int64_t* extents;
  torch_ops_matrix result, left, right;
  torch_ops_dtype compute;  // no product or partial sum is rounded to less
  int32_t adds;             // zero if the result starts as zeros, whatever its memory holds
  int32_t is_half_guarded;  // nonzero if the kernel must be told of a result that is not finite
};

enum torch_ops_outcome : int32_t {
  TORCH_OPS_FAILED = 0,  // the host has recorded a failure
  TORCH_OPS_DONE = 1,
  TORCH_OPS_HAS_NAN = 2,  // or an infinity
};

struct torch_ops_entry;

typedef void (*torch_ops_task)(void* context, int64_t begin, int64_t end);

struct torch_ops_call {
  int32_t abi_version;
  int32_t threads;                        // how many tasks `parallel_for` can run at once
  const torch_ops_tensor* tensors;        // the inputs, then the outputs
  const torch_ops_attribute* attributes;  // in the order of the parameters
  const int64_t* sizes;                   // the named sizes, then the batch extents
  void* stream;                           // the cudaStream_t, or null on the CPU
  void* host;                             // the host's own state

  // Covers [begin, end) with disjoint ranges of at least `grain`, and returns when all are done.
  void (*parallel_for)(const torch_ops_call* call, int64_t begin, int64_t end, int64_t grain,
                       torch_ops_task task, void* context);
  // Uninitialised memory on the call's device, aligned to 64 bytes, that lives until the kernel
  // returns. Only one thread may ask at a time. Null means that the host has recorded a failure.
  void* (*workspace)(const torch_ops_call* call, int64_t bytes);
  // Records a failure, from any thread. The first is raised once the kernel has returned.
  void (*fail)(const torch_ops_call* call, torch_ops_status status, const char* message);

  // Only for a kernel declared without shapes, whose `tensors` are just its inputs: makes dense
  // output `index` and describes it until the kernel returns. Null means a recorded failure.
  const torch_ops_tensor* (*allocate_output)(const torch_ops_call* call, int32_t index,
                                             torch_ops_dtype dtype, int32_t rank,
                                             const int64_t* sizes);
  int32_t shapes_only;  // nonzero if such a kernel must allocate and return: no tensor has data
  // If not null, it must be asked before reals are added atomically. Zero means that the host wants
  // the same bits in every run, and has recorded a failure.
  int32_t (*allow_any_order)(const torch_ops_call* call);

  // If not null, a long kernel asks it now and then, from any thread. Nonzero means that a failure
  // is recorded, such as an interrupt.
  int32_t (*must_stop)(const torch_ops_call* call);

  // Only for a kernel that was built to save residuals or to load them: like `workspace`, but the
  // gradient's call gets the memory that the forward's had under that index.
  void* (*residual)(const torch_ops_call* call, int32_t index, int64_t bytes);

  // If not null, the host's matrix product, on the call's device and stream. On the CPU any
  // thread may ask.
  torch_ops_outcome (*multiply)(const torch_ops_call* call, const torch_ops_product* product);

  const torch_ops_entry* entry;  // the one that is being run
  int32_t gpu;  // the CUDA device's number; -1 on the CPU, or if its context is current already
};

typedef void (*torch_ops_kernel)(const torch_ops_call* call);

// Takes a host's own tensors apart into a copy of `call`, and runs a kernel on that. For PyTorch
// `arguments` is a TorchArguments (detail/torch_arguments.h), or with aten=True an AtenArguments.
// For another kernel that takes lists of tensors it is the call's `tensors`, ready made.
typedef void (*torch_ops_wrapper)(const torch_ops_call* call, void* arguments);

struct torch_ops_entry {
  const char* key;            // says what is computed, on which dtypes, layout and device
  torch_ops_kernel kernel;    // null with aten=True
  torch_ops_wrapper wrapper;  // for the host that the library was generated for
};

// The kernels of one generated file.
struct torch_ops_table {
  int64_t entry_count;
  const torch_ops_entry* entries;
};

struct torch_ops_manifest {
  int32_t abi_version;
  int32_t definition_count;
  const char* const* definitions;  // serialised; empty in a library built just in time
  int32_t table_count;
  const torch_ops_table* const* tables;  // only those that this machine can run
};

// The one symbol that a library exports. What it returns lives as long as the library.
#define TORCH_OPS_MANIFEST_SYMBOL "torch_ops_get_manifest"
__attribute__((visibility("default"))) const torch_ops_manifest* torch_ops_get_manifest();

}  // extern "C"
