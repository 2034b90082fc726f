#include "runtime/prebuilt.h"

#include <elf.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <optional>

#include "definition/format1/format1.h"
#include "runtime/cuda_kernels.h"
#include "runtime/growing.h"
#include "runtime/process.h"

namespace torch_ops::prebuilt {
namespace {

using Library = Manifest::Library;

GrowingList<Manifest> manifests;

void warn_once(const std::string& message) {
  static GrowingMap<std::atomic<bool>> said;
  if (!said.find_or_add(message, [] { return std::atomic<bool>(false); }).exchange(true)) {
    warn(message);
  }
}

// The levels that this CPU runs and TORCH_OPS_ISA allows, best first. torch_ops/_build/levels.py
// has the same names: it must work before this library is built, and this one without Python.
std::vector<std::string> usable_levels() {
  std::vector<std::string> levels;
  size_t best = 0;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  levels = {"avx512", "avx2", "sse2"};
  best = !has_avx2 ? 2 : has_avx512 ? 0 : 1;
#elif defined(__aarch64__)
  levels = {"neon"};
#endif
  if (const char* cap = std::getenv("TORCH_OPS_ISA"); cap != nullptr && *cap != '\0') {
    std::string names;
    size_t place = 0;
    for (; place < levels.size() && strcasecmp(levels[place].c_str(), cap) != 0; ++place) {
      names += (place > 0 ? ", " : "") + levels[place];
    }
    if (place == levels.size()) {
      throw std::runtime_error("TORCH_OPS_ISA must be one of " + names + ", but is '" + cap + "'");
    }
    best = std::max(best, place);
  }
  levels.erase(levels.begin(), levels.begin() + static_cast<ptrdiff_t>(best));
  levels.emplace_back("");
  return levels;
}

// A truncated library would kill the loader with SIGBUS. No digest is kept of it, since packagers
// strip and patch libraries.
bool is_whole(std::ifstream& library) {
  Elf64_Ehdr header{};
  if (!library.read(reinterpret_cast<char*>(&header), sizeof header)) return false;
  const auto size = static_cast<uint64_t>(library.seekg(0, std::ios::end).tellg());
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize <= size;
}

// Why the library must not run, or "". A source that was not deployed cannot have been edited.
std::string objection(const Library& library) {
  if (!library.torch_version.empty() && library.torch_version != torch_version()) {
    return "it was built for PyTorch " + library.torch_version + ", but this is " + torch_version();
  }
  for (const int gpu : library.architectures.empty() ? std::vector<int>() : visible_gpus()) {
    const auto fits = [=](const std::string& architecture) { return runs_on(architecture, gpu); };
    if (std::none_of(library.architectures.begin(), library.architectures.end(), fits)) {
      return "it has no code for this machine's sm_" + std::to_string(gpu);
    }
  }
  for (const auto& [path, expected] : library.sources) {
    std::ifstream file(path, std::ios::binary);
    if (file && digest(std::string(std::istreambuf_iterator<char>(file), {})) != expected) {
      return path + " has changed since it was built";
    }
  }
  std::ifstream file(library.path, std::ios::binary);
  if (!file) return "it is missing";
  return is_whole(file) ? "" : "it is damaged";
}

const Manifest::Operator* operator_in(const Manifest& manifest, const Definition& definition) {
  for (const Manifest::Operator& listed : manifest.operators) {
    if (listed.name == definition.name()) return &listed;
  }
  return nullptr;
}

bool was_built_from(const Manifest& manifest, const Definition& definition) {
  const Manifest::Operator* listed = operator_in(manifest, definition);
  if (listed == nullptr) return false;
  if (manifest.format != Format::One) return listed->fingerprint == definition.fingerprint();
  return listed->fingerprint == definition.in_format_1()->fingerprint();
}

// The newest manifest that was built from `definition` and passes `test`.
template <class Test>
const Manifest* find_manifest(const Definition& definition, const Test& test) {
  return manifests.find([&](const Manifest& manifest) {
    return was_built_from(manifest, definition) && test(manifest);
  });
}

void warn_if_edited(const Definition& definition) {
  const Manifest* named = manifests.find(
      [&](const Manifest& manifest) { return operator_in(manifest, definition) != nullptr; });
  if (named == nullptr || find_manifest(definition, [](const Manifest&) { return true; })) return;
  warn_once(definition.located("torch-ops will not use the prebuilt kernels of " + named->path +
                               ", which were built from another definition of it. Build the wheel "
                               "again to use them."));
}

// The library for the best instruction set, among those that may run and pass `holds`.
template <class Test>
const Library* best_library(const Manifest& manifest, const Test& holds) {
  for (const std::string& level : usable_levels()) {
    for (const Library& library : manifest.libraries) {
      if (library.level != level || !holds(library)) continue;
      const std::string reason = objection(library);
      if (reason.empty()) return &library;
      warn_once("torch-ops will not use the prebuilt " + library.path + ": " + reason + ".");
    }
  }
  return nullptr;
}

const Library* library_with_key(const Manifest& manifest, const std::string& key) {
  return best_library(manifest, [&](const Library& library) { return library.keys.count(key); });
}

struct Request {
  const Definition& definition;
  const Routine& routine;
  Device device;
  const DTypeBinding& dtypes;
  std::string name;
};

std::optional<FormulaKernel> find_by_name(const Manifest& manifest, const Request& request) {
  const Library* library = best_library(
      manifest, [&](const Library& candidate) { return candidate.formulas.count(request.name); });
  if (library == nullptr) return {};
  const auto& [reads, writes] = library->formulas.at(request.name);
  const Usage usage = request.routine.usage_of(reads, writes);
  return FormulaKernel{
      library->path, key_in_wheel(request.name, usage), usage,
      dense_variant(request.definition.signature(), request.routine, usage, request.dtypes),
      manifest.format};
}

std::optional<FormulaKernel> find_by_program(const Manifest& manifest, const Request& request) {
  const Definition::Pointer definition = request.definition.in_format_1();
  const Routine& routine = definition->routine()->follow(request.routine.path());
  const Variant variant =
      dense_variant(definition->signature(), routine, routine.usage(), request.dtypes);
  const std::string key = format1::kernel_key(routine, variant, request.device);
  const Library* library = library_with_key(manifest, key);
  if (library == nullptr) return {};
  return FormulaKernel{library->path, key, routine.usage(), variant, manifest.format};
}

}  // namespace

const Manifest& add_manifest(const std::string& path) {
  return manifests.find_or_add([](const Manifest& /*other*/) { return false; },
                               [&] { return read_manifest(path); });
}

bool empty() {
  return manifests.find([](const Manifest& /*any*/) { return true; }) == nullptr;
}

std::string find_handwritten(const KernelSpec& spec) {
  const Library* library = nullptr;
  find_manifest(*spec.definition, [&](const Manifest& manifest) {
    library = library_with_key(manifest, spec.key());
    return library != nullptr;
  });
  if (library == nullptr) warn_if_edited(*spec.definition);
  return library != nullptr ? library->path : "";
}

const FormulaKernel* find_formula(const Definition& definition, const Routine& routine,
                                  Device device, const DTypeBinding& dtypes) {
  static GrowingMap<FormulaKernel> found;
  if (empty()) return nullptr;
  const Request request{definition, routine, device, dtypes,
                        name_in_wheel(definition, routine, device, dtypes)};
  if (const FormulaKernel* known = found.find(definition.name() + request.name)) return known;
  std::optional<FormulaKernel> kernel;
  find_manifest(definition, [&](const Manifest& manifest) {
    kernel = (manifest.format == Format::One ? find_by_program : find_by_name)(manifest, request);
    return kernel.has_value();
  });
  if (kernel) return &found.find_or_add(definition.name() + request.name, [&] { return *kernel; });
  warn_if_edited(definition);
  return nullptr;
}

bool is_in_format_1_wheel(const Definition& definition) {
  return find_manifest(definition, [](const Manifest& manifest) {
           return manifest.format == Format::One;
         }) != nullptr;
}

}  // namespace torch_ops::prebuilt
