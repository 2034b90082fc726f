// What differs between a host compiler and CUDA's.
#pragma once

#ifdef __CUDACC__
#define TORCH_OPS_HOST_DEVICE __host__ __device__
#define TORCH_OPS_ANYWHERE __host__ __device__ __forceinline__
#else
#define TORCH_OPS_HOST_DEVICE
#define TORCH_OPS_ANYWHERE inline
#endif
