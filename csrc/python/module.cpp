#include "python/bindings.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  torch_ops::bind_definitions(module);
  torch_ops::bind_formula(module);
  torch_ops::bind_entry(module);
  torch_ops::bind_embedder(module);
  torch_ops::bind_hosts(module);
}
