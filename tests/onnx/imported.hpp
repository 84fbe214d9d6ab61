#pragma once

#include <graphdsl/dsl/capture.hpp>
#include <graphdsl/io/onnx/model.hpp>

/// `onnx::build`. component_test.cpp defines it, so that the importer is compiled once.
graphdsl::Built imported(const graphdsl::onnx::Model& model, graphdsl::NamedTensors& examples);
