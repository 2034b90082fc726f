// The same kernels, with their loops on the GPU. It needs --extended-lambda.
#include "foreign.cc"

extern "C" __attribute__((visibility("default"))) int count_initialisations() {
  return initialisations;
}
