// Runs the package's operators, their gradients and an exported model in a process with no Python.
//
//   deploy <site-packages>/fastops/_kernels.so model.pt2 BATCH...
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones_like.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>
#include <exception>
#include <string>

namespace {

constexpr int64_t kFeatures = 8;

at::Tensor call(const char* name, torch::jit::Stack arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(&arguments);
  return arguments.front().toTensor();
}

void print(const char* label, const at::Tensor& tensor) {
  const at::Tensor dense = tensor.contiguous();
  std::printf("%s %ld:", label, dense.size(0));
  for (int64_t i = 0; i < dense.numel(); ++i) std::printf(" %.9g", dense.data_ptr<float>()[i]);
  std::printf("\n");
}

void run(torch::inductor::AOTIModelPackageLoader& model, int64_t batch) {
  at::Tensor x = at::arange(batch * kFeatures, at::kFloat).sin().reshape({batch, kFeatures});
  print("model", model.run({x}).front());

  x.requires_grad_();
  const at::Tensor y = call("fastops::swiglu", {call("fastops::leaky_relu", {x, 0.1}), x});
  print("value", y);
  print("gradient", torch::autograd::grad({y}, {x}, {at::ones_like(y)}).front());
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 4) {
    std::fprintf(stderr, "usage: %s _kernels.so model.pt2 BATCH...\n", arguments[0]);
    return 2;
  }
  if (dlopen(arguments[1], RTLD_NOW) == nullptr) {
    std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  try {
    torch::inductor::AOTIModelPackageLoader model(arguments[2]);
    for (int i = 3; i < count; ++i) run(model, std::stoll(arguments[i]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  std::printf("python: %s\n", dlsym(RTLD_DEFAULT, "Py_Initialize") ? "loaded" : "absent");
}
