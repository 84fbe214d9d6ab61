#pragma once

// Models in and out. Needs nlohmann-json and protozero.

#include <graphdsl/io/checkpoint.hpp>
#include <graphdsl/io/dot.hpp>
#include <graphdsl/io/header.hpp>
#include <graphdsl/io/npy.hpp>
#include <graphdsl/io/onnx/export.hpp>
#include <graphdsl/io/onnx/import.hpp>
#include <graphdsl/io/safetensors.hpp>
