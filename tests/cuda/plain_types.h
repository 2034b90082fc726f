// The types of NVIDIA's driver API as detail/launch/driver.h spells them, for test_compiled.py.
#pragma once

#include <cuda.h>
#include <stdint.h>

#include <string_view>
#include <type_traits>

#define QUOTED(name) #name
#define SYMBOL(name) QUOTED(name)

template <class T>
struct PlainOf {
  using Type = std::conditional_t<
      std::is_enum_v<T>, int,
      std::conditional_t<std::is_class_v<T>, void,
                         std::conditional_t<std::is_same_v<T, CUdeviceptr>, uint64_t, T>>>;
};

template <class T>
using Plain = typename PlainOf<T>::Type;

template <class T>
struct PlainOf<T*> {
  using Type = Plain<T>*;
};

template <class Result, class... Parameters>
struct PlainOf<Result(Parameters...)> {
  using Type = Plain<Result>(Plain<Parameters>...);
};
