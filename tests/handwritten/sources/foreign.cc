// Kernels with MindSpore's custom-operator ABI. The classes are declared here from the ABI's
// description, and not taken from our headers, so that the tests compare two declarations.
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __CUDACC__
#define ON_DEVICE __device__
#else
#define ON_DEVICE
#endif

class AotKernelData {
 public:
  virtual ~AotKernelData() = default;
};

class AotExtra {
 public:
  virtual ~AotExtra() = default;
  virtual bool has(std::string name) = 0;
  virtual bool boolean(std::string name) = 0;
  virtual int64_t integer(std::string name) = 0;
  virtual float real(std::string name) = 0;
  virtual std::string text(std::string name) = 0;
  virtual std::vector<int64_t> integers(std::string name) = 0;
  virtual std::vector<float> reals(std::string name) = 0;
  virtual std::vector<std::vector<int64_t>> integer_rows(std::string name) = 0;
  virtual std::vector<std::vector<float>> real_rows(std::string name) = 0;

  std::vector<size_t> workspace;
  AotKernelData* data = nullptr;
};

namespace {

enum TypeId : int { kInt64 = 35, kFloat64 = 44 };

int64_t elements(int rank, const int64_t* shape) {
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
  return count;
}

template <class T>
struct Tensors {
  T* data[7];
  ON_DEVICE T* operator[](int index) const { return data[index]; }
};

#ifdef __CUDACC__
template <class T, class Body>
__global__ void loop_kernel(Tensors<T> tensors, int64_t count, Body body) {
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) body(tensors, i);
}
#endif

template <class T, class Body>
void loop(int nparam, void** params, [[maybe_unused]] void* stream, int64_t count, Body body) {
  Tensors<T> tensors{};
  for (int k = 0; k < nparam; ++k) tensors.data[k] = static_cast<T*>(params[k]);
#ifdef __CUDACC__
  loop_kernel<<<1, 256, 0, static_cast<cudaStream_t>(stream)>>>(tensors, count, body);
#else
  for (int64_t i = 0; i < count; ++i) body(tensors, i);
#endif
}

// Calls body(tensors, i) for each i below `count`, with tensors of that dtype.
template <class Body>
int for_each(int nparam, void** params, const char* dtype, void* stream, int64_t count, Body body) {
  if (std::strcmp(dtype, "float64") == 0) {
    loop<double>(nparam, params, stream, count, body);
  } else if (std::strcmp(dtype, "float32") == 0) {
    loop<float>(nparam, params, stream, count, body);
  } else {
    return 2;
  }
  return 0;
}

int live_states = 0;
int initialisations = 0;

struct Scaling : AotKernelData {
  Scaling() { ++live_states; }
  ~Scaling() override { --live_states; }
  double factor = 1;
  double offset = 0;
};

}  // namespace

#define KERNEL(name)                                                           \
  extern "C" int name(int nparam, void** params, int* ndims, int64_t** shapes, \
                      const char** dtypes, void* stream, AotExtra* extra)
#define FOR_EACH(counted, ...)                                                           \
  for_each(nparam, params, dtypes[0], stream, elements(ndims[counted], shapes[counted]), \
           [=] ON_DEVICE(auto t, int64_t i) { __VA_ARGS__; })

KERNEL(Add) { return FOR_EACH(2, t[2][i] = t[0][i] + t[1][i]); }

extern "C" std::vector<int64_t> AddInferShape(int* ndims, int64_t** shapes, AotExtra*) {
  std::vector<int64_t> shape(shapes[0], shapes[0] + ndims[0]);
  if (shape != std::vector<int64_t>(shapes[1], shapes[1] + ndims[1])) {
    throw std::invalid_argument("the shapes differ");
  }
  return shape;
}

KERNEL(Square) { return FOR_EACH(0, t[1][i] = t[0][i] * t[0][i]); }
KERNEL(SquareBackward) { return FOR_EACH(0, t[2][i] = 2 * t[0][i] * t[1][i]); }

KERNEL(AddMulDiv) {
  return FOR_EACH(0, t[2][i] = t[0][i] + t[1][i]; t[3][i] = t[0][i] * t[1][i];
                  t[4][i] = t[0][i] / t[1][i]);
}

KERNEL(AddMulDivBackward) {
  return FOR_EACH(0, const auto x = t[0][i], y = t[1][i];
                  t[5][i] = t[2][i] + t[3][i] * y + t[4][i] / y;
                  t[6][i] = t[2][i] + t[3][i] * x - t[4][i] * x / (y * y));
}

KERNEL(Reorder) {
  if (std::strcmp(dtypes[1], "int64") != 0) return 3;
  return FOR_EACH(1, t[2][i] = t[0][reinterpret_cast<int64_t*>(t[1])[i]]);
}

// Handles the normal, positive halves that the tests use.
KERNEL(SquareTimes) {
  if (std::strcmp(dtypes[1], "float16") != 0 || std::strcmp(dtypes[2], "float16") != 0) return 3;
  constexpr uint32_t kRebias = 112 << 23;
  return FOR_EACH(0, float value;
                  uint32_t bits = (reinterpret_cast<uint16_t*>(t[1])[i] << 13) + kRebias;
                  memcpy(&value, &bits, 4); value *= t[0][i] * t[0][i]; memcpy(&bits, &value, 4);
                  reinterpret_cast<uint16_t*>(t[2])[i] = (bits - kRebias) >> 13);
}

extern "C" int ScaledAddInit(int* ndims, int64_t** shapes, const char**, AotExtra* extra) {
  ++initialisations;
  auto* scaling = new Scaling;
  extra->data = scaling;
  scaling->factor = extra->real("scale");
  if (scaling->factor < 0) return 5;
  for (const float factor : extra->reals("factors")) scaling->factor *= factor;
  if (extra->boolean("shifted")) scaling->offset = extra->integer("offset");
  extra->workspace = {elements(ndims[0], shapes[0]) * sizeof(double)};
  return 0;
}

KERNEL(ScaledAdd) {
  const auto bytes = static_cast<int64_t>(elements(ndims[0], shapes[0]) * sizeof(double));
  if (nparam != 4 || shapes[3][0] != bytes) return 4;
  const double factor = static_cast<Scaling*>(extra->data)->factor;
  const double offset = static_cast<Scaling*>(extra->data)->offset;
  auto* scaled = static_cast<double*>(params[3]);
  FOR_EACH(0, scaled[i] = t[1][i] * factor);
  return FOR_EACH(0, t[2][i] = t[0][i] + scaled[i] + offset);
}

#ifndef __CUDACC__
// Writes the counts of live states and of calls to ScaledAddInit.
KERNEL(Census) { return FOR_EACH(1, t[1][i] = i == 0 ? live_states : initialisations); }

KERNEL(ReadAttributes) {
  const std::vector<double> values = {
      static_cast<double>(extra->text("an_attribute_with_a_long_name") ==
                          "a text too long to be held in place"),
      static_cast<double>(extra->has("axes")),
      static_cast<double>(extra->has("absent")),
      static_cast<double>(extra->integers("axes").at(1)),
      static_cast<double>(extra->integer_rows("pairs").at(1).at(0)),
      extra->real_rows("weights").at(0).at(1)};
  return FOR_EACH(1, t[1][i] = values.at(i));
}

// Gives the input's shape as int64, and its sum as a float64 scalar.
KERNEL(Summarise) {
  for (int axis = 0; axis < ndims[0]; ++axis)
    static_cast<int64_t*>(params[1])[axis] = shapes[0][axis];
  return FOR_EACH(0, *static_cast<double*>(params[2]) += t[0][i]);
}

extern "C" std::vector<std::vector<int64_t>> SummariseInferShape(int* ndims, int64_t**, AotExtra*) {
  return {{ndims[0]}, {}};
}

extern "C" std::vector<TypeId> SummariseInferType(std::vector<TypeId>, AotExtra*) {
  return {kInt64, kFloat64};
}
#endif
