// Compiled once and put before every file of the runtime, which saves each about ten seconds.
// Files still include what they use.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>
