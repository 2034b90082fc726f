#include "python/bindings.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  // A class comes before the functions that take it, so that _C.pyi can name it.
  torch_ops::bind_signature(module);
  torch_ops::bind_programs(module);
  torch_ops::bind_formula(module);
  torch_ops::bind_definitions(module);
  torch_ops::bind_cuda(module);
  torch_ops::bind_shards(module);
  torch_ops::bind_entry(module);
  torch_ops::bind_embedder(module);
  torch_ops::bind_survey(module);
  torch_ops::bind_hosts(module);
  torch_ops::bind_divert(module);
}
