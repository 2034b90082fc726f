// What the scheduler knows of a machine, and the one rule for storing a value or recomputing it.
#pragma once

#include <cstdint>

namespace torch_ops {

// Where a stored value waits until it is loaded.
enum class Storage : uint8_t {
  Register,  // from outside a loop to inside it
  Row,       // in the nearest cache
  Tensor,    // as far away as the inputs
};

struct Target {
  // The lanes of a GPU are threads: they can race, but each may take a path of its own.
  bool is_gpu;
  int64_t lanes;          // float32 values in a vector, or threads in a warp
  int64_t registers;      // that one vector loop, or one thread, can keep values in
  int64_t nearest_cache;  // in bytes, for one core or multiprocessor
  int64_t second_cache;
  // With the host's matrix product: how many elements a tile should have, and its fewest rows.
  int64_t tile_elements = 0;
  int64_t tile_rows = 0;

  constexpr bool has_matrix_product() const { return tile_rows > 0; }

  // Whether a value that takes `instructions` is cheaper to store and load than to compute again.
  constexpr bool is_worth_storing(int64_t instructions, Storage storage) const {
    // A load and a store, with the register spills or cache misses that they bring.
    constexpr int64_t kPrices[] = {8, 7, 24};
    return instructions >= kPrices[static_cast<int>(storage)];
  }
};

// One kernel source serves every instruction set, so it is planned for the commonest, AVX2.
inline constexpr Target kCpu = {false, 8, 16, 32 << 10, 512 << 10};
inline constexpr Target kGpu = {true, 32, 128, 64 << 10, 4 << 20};

// Each tile packs the other operand again, which fewer rows would not repay.
constexpr Target with_products(Target target) {
  target.tile_elements = target.is_gpu ? 1 << 24 : 1 << 18;
  target.tile_rows = target.is_gpu ? 1024 : 256;
  return target;
}

}  // namespace torch_ops
