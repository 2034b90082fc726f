// The same kernels, with their loops on the GPU. It needs --extended-lambda.
#include "foreign.cc"
