// Finds the entry points of a foreign kernel in a built library.
#pragma once

#include <dlfcn.h>
#include <fenv.h>
#include <link.h>

#include <string>

#include <torch_ops/check.h>

namespace torch_ops::detail::foreign {

// All but `run` may be null.
struct Symbols {
  void* run;
  void* init;
  void* infer_shape;
  void* infer_type;
};

// dlsym also searches a library's dependencies, where it would find libc's `step` or `index`.
inline void* own_symbol(void* library, const std::string& name) {
  void* symbol = dlsym(library, name.c_str());
  void* own_map = nullptr;
  void* symbol_map = nullptr;
  Dl_info info;
  const bool found = symbol != nullptr && dlinfo(library, RTLD_DI_LINKMAP, &own_map) == 0 &&
                     dladdr1(symbol, &info, &symbol_map, RTLD_DL_LINKMAP) != 0;
  return found && symbol_map == own_map ? symbol : nullptr;
}

// The library stays loaded: kernel states and exceptions point into its code.
inline Symbols load_symbols(const char* path, const std::string& name) {
  // A library linked with -ffast-math turns on flush-to-zero as it loads.
  fenv_t environment;
  fegetenv(&environment);
  // Bound lazily, an undefined symbol would end the process at the call.
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  fesetenv(&environment);
  if (library == nullptr) throw Failure(TORCH_OPS_RUNTIME_ERROR, "cannot load ", dlerror());

  void* run = own_symbol(library, name);
  if (run == nullptr) {
    dlclose(library);
    throw Failure(TORCH_OPS_RUNTIME_ERROR, path, " exports no function ", name,
                  "; check the spelling, and that it is declared extern \"C\"");
  }
  return {run, own_symbol(library, name + "Init"), own_symbol(library, name + "InferShape"),
          own_symbol(library, name + "InferType")};
}

}  // namespace torch_ops::detail::foreign
