// The register instructions of the target. Vector types have no argument-dependent lookup, so all
// overloads must be declared before the first template that calls them.
#pragma once

#include "register.h"

#if defined(__SSE2__)
#include "x86.h"
#elif defined(__aarch64__)
#include "neon.h"
#endif
