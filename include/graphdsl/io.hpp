#pragma once

// Models in and out. Needs nlohmann-json and protozero.

#include <graphdsl/io/dot.hpp>
#include <graphdsl/io/npy.hpp>
#include <graphdsl/io/safetensors.hpp>
