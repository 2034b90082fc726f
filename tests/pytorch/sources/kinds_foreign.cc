#include <cstdint>
#include <cstring>

template <class T>
static void weigh(void** tensors, int64_t count, int64_t width) {
  const auto* x = static_cast<const T*>(tensors[0]);
  const auto* w = static_cast<const T*>(tensors[1]);
  for (int64_t k = 0; k < count; ++k) static_cast<T*>(tensors[2])[k] = x[k] * x[k] * w[k % width];
}

extern "C" int Weigh(int /*count*/, void** tensors, int* ranks, int64_t** shapes,
                     const char** dtypes, void* /*stream*/, void* /*extra*/) {
  int64_t count = 1;
  for (int axis = 0; axis < ranks[0]; ++axis) count *= shapes[0][axis];
  const bool is_single = std::strcmp(dtypes[0], "float32") == 0;
  (is_single ? weigh<float> : weigh<double>)(tensors, count, shapes[1][0]);
  return 0;
}
