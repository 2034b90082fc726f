// A manifest is a sequence of records: a tag, then fields quoted as by std::quoted. Paths start at
// the manifest's folder. Later releases must keep reading this version.
//
//   torch-ops-wheel 1
//   definition "<serialised>"
//   library "<path>" "<level, or empty for any>" "<PyTorch version, or empty for any>"
//   source "<path>" "<digest>"      a file that the library above was built from
//   kernel "<key>"                  a kernel in the library above
#include "runtime/prebuilt.h"

#include <c10/util/Exception.h>
#include <elf.h>
#include <strings.h>
#include <torch/version.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <unordered_set>
#include <utility>

#include "compiler/routine.h"

namespace torch_ops::prebuilt {
namespace {

constexpr int kManifestVersion = 1;

struct Library {
  std::string path, level, torch_version;
  std::vector<std::pair<std::string, std::string>> sources;
  std::unordered_set<std::string> keys;
  mutable std::atomic<bool> warned{false};
  const Library* next = nullptr;
};

// Only grows, at its head, so readers take no lock that a fork could leave held.
std::atomic<const Library*> libraries{nullptr};

// The names in torch_ops/_build/levels.py that this CPU runs and TORCH_OPS_ISA allows, best first.
std::vector<std::string> usable_levels() {
  std::vector<std::string> levels;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
      levels.emplace_back("avx512");
    }
    levels.emplace_back("avx2");
  }
  levels.emplace_back("sse2");
#elif defined(__aarch64__)
  levels.emplace_back("neon");
#endif
  if (const char* cap = std::getenv("TORCH_OPS_ISA")) {
    const auto first = std::find_if(levels.begin(), levels.end(), [&](const std::string& level) {
      return strcasecmp(level.c_str(), cap) == 0;
    });
    if (first != levels.end()) levels.erase(levels.begin(), first);
  }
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
  if (!library.torch_version.empty() && library.torch_version != TORCH_VERSION) {
    return "it was built for PyTorch " + library.torch_version + ", but this is " TORCH_VERSION;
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

}  // namespace

std::vector<std::string> add_manifest(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto damaged = [&] {
    return std::runtime_error(path + " is missing or damaged. Reinstall its package.");
  };
  const auto field = [&] {
    std::string text;
    if (!(file >> std::quoted(text)) || file.eof()) throw damaged();
    return text;
  };
  std::string magic;
  int version = 0;
  if (!(file >> magic >> version) || magic != "torch-ops-wheel" || version < 1) throw damaged();
  if (version > kManifestVersion) {
    throw std::runtime_error(path + " has format " + std::to_string(version) +
                             ", but this torch-ops reads up to " +
                             std::to_string(kManifestVersion) + ". Upgrade torch-ops.");
  }

  const std::string folder = path.substr(0, path.rfind('/') + 1);
  std::vector<std::string> definitions;
  std::vector<std::unique_ptr<Library>> found;
  for (std::string tag; file >> tag;) {
    if (tag == "definition") {
      definitions.push_back(field());
    } else if (tag == "library") {
      Library& library = *found.emplace_back(std::make_unique<Library>());
      library.path = folder + field();
      library.level = field();
      library.torch_version = field();
    } else if (tag == "source" && !found.empty()) {
      std::string source = folder + field();
      found.back()->sources.emplace_back(std::move(source), field());
    } else if (tag == "kernel" && !found.empty()) {
      found.back()->keys.insert(field());
    } else {
      throw damaged();
    }
  }
  for (auto& owner : found) {
    Library* library = owner.release();
    library->next = libraries.load();
    while (!libraries.compare_exchange_weak(library->next, library)) {
    }
  }
  return definitions;
}

std::string find(const std::string& key) {
  for (const std::string& level : usable_levels()) {
    for (const Library* library = libraries.load(); library; library = library->next) {
      if (library->level != level || !library->keys.count(key)) continue;
      const std::string reason = objection(*library);
      if (reason.empty()) return library->path;
      if (!library->warned.exchange(true)) {
        TORCH_WARN("torch-ops will not use the prebuilt ", library->path, ": ", reason, ".");
      }
    }
  }
  return "";
}

bool empty() { return libraries.load() == nullptr; }

}  // namespace torch_ops::prebuilt
