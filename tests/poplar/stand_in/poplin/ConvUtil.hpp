#pragma once

#include <poplin/Convolution.hpp>

namespace poplin {

ConvParams getGradientParams(const ConvParams& forward);

}  // namespace poplin
