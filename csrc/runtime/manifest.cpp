// A manifest is a sequence of records: a tag, then fields quoted as by std::quoted. Paths start at
// the manifest's folder. Later releases must keep reading both formats.
//
//   torch-ops-wheel 2
//   operator "<name>" "<fingerprint>" "<serialised definition>"
//   library "<path>" "<level, or empty for any>" "<PyTorch version, or empty for any>"
//   gpu "<architecture>"                    its CUDA code is for that: sm_80, sm_90a, compute_90
//   source "<path>" "<digest>"              a file that the library above was built from
//   kernel "<key>"                          a hand-written kernel in the library above
//   formula "<name>" "<reads>" "<writes>"   a generated one, as in `name_in_wheel` and `Usage`
//
// No kernel of format 2 saves anything for its gradient but its inputs. Format 1 has `definition
// "<serialised>"` in place of `operator`, and lists generated kernels by key too.
#include "runtime/manifest.h"

#include <fstream>
#include <iomanip>
#include <stdexcept>

#include "definition/definition.h"

namespace torch_ops {
namespace {

constexpr int kLatestFormat = static_cast<int>(Format::Two);

class ManifestReader {
 public:
  explicit ManifestReader(const std::string& path)
      : file_(path, std::ios::binary), folder_(path.substr(0, path.rfind('/') + 1)) {
    manifest_.path = path;
  }

  Manifest read() {
    std::string title;
    int format = 0;
    if (!(file_ >> title >> format) || title != "torch-ops-wheel" || format < 1) fail();
    if (format > kLatestFormat) {
      throw std::runtime_error(manifest_.path + " has format " + std::to_string(format) +
                               ", but this torch-ops reads up to " + std::to_string(kLatestFormat) +
                               ". Upgrade torch-ops.");
    }
    manifest_.format = static_cast<Format>(format);
    for (std::string tag; file_ >> tag;) read_record(tag);
    return std::move(manifest_);
  }

 private:
  [[noreturn]] void fail() const {
    throw std::runtime_error(manifest_.path + " is missing or damaged. Reinstall its package.");
  }

  std::string field() {
    std::string text;
    if (!(file_ >> std::quoted(text)) || file_.eof()) fail();
    return text;
  }

  Manifest::Library& library() {
    if (manifest_.libraries.empty()) fail();
    return manifest_.libraries.back();
  }

  // Braces evaluate the fields in order.
  void read_record(const std::string& tag) {
    if (tag == "operator") {
      manifest_.operators.push_back({field(), field(), field()});
    } else if (tag == "definition") {
      std::string text = field();
      const Definition::Pointer stored = Definition::deserialize(text);
      manifest_.operators.push_back({stored->name(), stored->fingerprint(), std::move(text)});
    } else if (tag == "library") {
      manifest_.libraries.push_back({folder_ + field(), field(), field(), {}, {}, {}, {}});
    } else if (tag == "gpu") {
      library().architectures.push_back(field());
    } else if (tag == "source") {
      library().sources.push_back({folder_ + field(), field()});
    } else if (tag == "kernel") {
      library().keys.insert(field());
    } else if (tag == "formula") {
      std::string name = field();
      library().formulas[std::move(name)] = {field(), field()};
    } else {
      fail();
    }
  }

  std::ifstream file_;
  const std::string folder_;
  Manifest manifest_;
};

}  // namespace

Manifest read_manifest(const std::string& path) { return ManifestReader(path).read(); }

}  // namespace torch_ops
