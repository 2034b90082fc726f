// What differs between a host compiler and nvcc.
#pragma once

#ifdef __CUDACC__
#define TORCH_OPS_HOST_DEVICE __host__ __device__
#else
#define TORCH_OPS_HOST_DEVICE
#endif
