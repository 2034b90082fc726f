// What the manifest of a wheel lists.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "definition/routine.h"

namespace torch_ops {

struct Manifest {
  struct Operator {
    std::string name, fingerprint, definition;
  };

  struct FormulaKernel {
    Mask reads, writes;
  };

  struct Library {
    std::string path, level, torch_version;
    std::vector<std::string> architectures;  // of its CUDA code, if they are known
    std::vector<std::pair<std::string, std::string>> sources;  // paths and digests
    std::unordered_set<std::string> keys;
    std::unordered_map<std::string, FormulaKernel> formulas;  // by `name_in_wheel`
  };

  std::string path;
  Format format = Format::Two;
  std::vector<Operator> operators;
  std::vector<Library> libraries;
};

// Throws std::runtime_error if it cannot be read.
Manifest read_manifest(const std::string& path);

}  // namespace torch_ops
