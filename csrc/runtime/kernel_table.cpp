#include "runtime/kernel_table.h"

#include <dlfcn.h>

#include <cfenv>
#include <stdexcept>

#include "runtime/growing.h"

namespace torch_ops {
namespace {

GrowingMap<const torch_ops_entry*> loaded_kernels;
std::atomic<KernelBuilder> kernel_builder{nullptr};

void* open_library(const std::string& path) {
  // Start-up code that was linked with -ffast-math turns on flush-to-zero.
  std::fenv_t environment;
  std::fegetenv(&environment);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  std::fesetenv(&environment);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

}  // namespace

void add_kernel(const std::string& key, const torch_ops_entry* entry) {
  loaded_kernels.find_or_add(key, [&] { return entry; });
}

void load_kernels(const std::string& path) {
  void* symbol = dlsym(open_library(path), TORCH_OPS_MANIFEST_SYMBOL);
  if (symbol == nullptr) throw std::runtime_error(path + " is not a library of torch-ops kernels");
  const torch_ops_manifest& manifest = *reinterpret_cast<torch_ops_manifest* (*)()>(symbol)();
  if (manifest.abi_version > TORCH_OPS_ABI_VERSION) {
    throw std::runtime_error(path + " was built by a later torch-ops; upgrade torch-ops");
  }
  for (int32_t table = 0; table < manifest.table_count; ++table) {
    for (int64_t k = 0; k < manifest.tables[table]->entry_count; ++k) {
      const torch_ops_entry* entry = &manifest.tables[table]->entries[k];
      add_kernel(entry->key, entry);
    }
  }
}

const torch_ops_entry* find_optional_kernel(const KernelSpec& spec) {
  const std::string key = spec.key();
  if (const auto* entry = loaded_kernels.find(key)) return *entry;
  const std::string path = spec.routine == nullptr ? prebuilt::find_handwritten(spec) : "";
  if (!path.empty()) {
    load_kernels(path);
  } else if (const KernelBuilder build = kernel_builder.load()) {
    build(spec);
  }
  const auto* entry = loaded_kernels.find(key);
  return entry != nullptr ? *entry : nullptr;
}

const torch_ops_entry& find_kernel(const KernelSpec& spec) {
  if (const torch_ops_entry* entry = find_optional_kernel(spec)) return *entry;
  const std::string what = spec.routine ? spec.routine->name() + " for this call" : spec.key();
  throw std::runtime_error(spec.definition->located(
      "no loaded wheel holds the kernel " + what +
      ", and without Python it cannot be built. Widen the wheel's dtypes=, order= or jvp="));
}

const torch_ops_entry& find_kernel(const prebuilt::FormulaKernel& kernel) {
  if (loaded_kernels.find(kernel.key) == nullptr) load_kernels(kernel.library);
  if (const auto* entry = loaded_kernels.find(kernel.key)) return **entry;
  throw std::runtime_error(kernel.library + " does not match its manifest. Reinstall its package.");
}

void set_kernel_builder(KernelBuilder builder) { kernel_builder.store(builder); }

bool can_build_kernels() { return kernel_builder.load() != nullptr; }

}  // namespace torch_ops
