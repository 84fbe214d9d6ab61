#pragma once

#include <cstddef>
#include <graphdsl/backends/cpu/dense/direct_conv.hpp>
#include <graphdsl/backends/cpu/dense/winograd.hpp>

namespace graphdsl::cpu::detail {

/// The scratch that a pass needs for each thread, for elements of `size` bytes.
constexpr std::size_t conv_scratch_bytes(const Convolution& c, ConvPass pass, std::size_t size) {
  return suits_winograd(c) ? WinogradScratch{c, size}.bytes : DirectScratch{c, pass, size}.bytes;
}

/// The epilogue takes an addend only if the output has its channels last.
template <class T>
void conv_forward(const Workers& workers, const Convolution& c, const T* x, const T* weights, T* y,
                  const Epilogue<T>& epilogue = {}) {
  if (suits_winograd(c)) return Winograd<T>{workers, c, false}.forward(x, weights, y, epilogue);
  direct_forward(workers, c, x, weights, y, epilogue);
}

template <class T>
void conv_input_gradient(const Workers& workers, const Convolution& c, const T* dy,
                         const T* weights, T* dx) {
  if (suits_winograd(c)) return Winograd<T>{workers, c, true}.forward(dy, weights, dx, {});
  direct_input_gradient(workers, c, dy, weights, dx);
}

template <class T>
void conv_weight_gradient(const Workers& workers, const Convolution& c, const T* x, const T* dy,
                          T* dw) {
  if (suits_winograd(c)) return Winograd<T>{workers, c, false}.weight_gradient(x, dy, dw);
  direct_weight_gradient(workers, c, x, dy, dw);
}

}  // namespace graphdsl::cpu::detail
