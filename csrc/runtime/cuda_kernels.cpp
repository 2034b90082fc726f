#include "runtime/cuda_kernels.h"

#include <torch_ops/detail/launch/runner.h>
#include <torch_ops/detail/torch_arguments.h>

#include "runtime/growing.h"
#include "runtime/kernel_host.h"

namespace torch_ops {
namespace {

namespace launch = detail::launch;

class CudaEntry final : public launch::Kernels, public torch_ops_entry {
 public:
  CudaEntry(cuda::LaunchPlan plan, std::vector<bool> is_written, CompileKernel compile)
      : torch_ops_entry{"", run, wrap},
        plan_(std::move(plan)),
        is_written_(std::move(is_written)),
        compile_(std::move(compile)) {
    for (const auto& kernel : plan_.kernels) kernel_names_.push_back(kernel.name.c_str());
    for (const std::string& message : plan_.messages) messages_.push_back(message.c_str());
  }

 private:
  static CudaEntry& of(const torch_ops_call* call) {
    return *static_cast<CudaEntry*>(const_cast<torch_ops_entry*>(call->entry));
  }

  static void run(const torch_ops_call* call) {
    CudaEntry& self = of(call);
    const cuda::LaunchPlan& own = self.plan_;
    const launch::Plan plan{
        own.steps.data(),     static_cast<int32_t>(own.steps.size()),     own.operands.data(),
        own.registers.data(), static_cast<int32_t>(own.registers.size()), self.kernel_names_.data(),
        self.messages_.data()};
    launch::Runner(plan, self, call).run();
  }

  static void wrap(const torch_ops_call* host_call, void* arguments) {
    const std::vector<bool>& is_written = of(host_call).is_written_;
    std::vector<torch_ops_tensor> tensors(is_written.size());
    for (int k = 0; k < static_cast<int>(tensors.size()); ++k) {
      const auto access = is_written[k] ? detail::Access::Write : detail::Access::Read;
      if (!detail::destructure(host_call, arguments, k, access, tensors.data())) return;
    }
    torch_ops_call call = *host_call;
    call.tensors = tensors.data();
    run(&call);
  }

  const void* image(const torch_ops_call* call, int kernel, bool is_narrow,
                    int architecture) override {
    const std::tuple key(kernel, is_narrow, architecture);
    return KernelHost::guarded(call, [&] {
      const auto matches = [&](const Image& known) { return known.first == key; };
      const auto build = [&] { return Image(key, compile_(kernel, is_narrow, architecture)); };
      return images_.find_or_add(matches, build).second.c_str();
    });
  }

  using Image = std::pair<std::tuple<int, bool, int>, std::string>;

  const cuda::LaunchPlan plan_;
  const std::vector<bool> is_written_;
  const CompileKernel compile_;
  std::vector<const char*> kernel_names_, messages_;
  GrowingList<Image> images_;
};

}  // namespace

const torch_ops_entry* make_cuda_entry(cuda::LaunchPlan plan, std::vector<bool> is_written,
                                       CompileKernel compile) {
  return new CudaEntry(std::move(plan), std::move(is_written), std::move(compile));
}

std::vector<int> visible_gpus() {
  try {
    const launch::Driver& driver = launch::Driver::get();
    int count = 0;
    driver.initialize(0);
    driver.count_devices(&count);
    std::vector<int> architectures;
    for (int gpu = 0, device = 0; gpu < count; ++gpu) {
      driver.get_device(&device, gpu);
      architectures.push_back(driver.architecture(device));
    }
    return architectures;
  } catch (const launch::CudaError&) {
    return {};
  }
}

bool runs_on(const std::string& architecture, int gpu) {
  const int number = std::atoi(architecture.c_str() + architecture.find('_') + 1);
  return launch::Architecture{number, architecture.rfind("compute", 0) == 0,
                              architecture.back() == 'a'}
      .runs_on(gpu);
}

}  // namespace torch_ops
