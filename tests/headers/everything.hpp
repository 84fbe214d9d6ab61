#pragma once

#include <graphdsl/batches.hpp>
#include <graphdsl/eigen.hpp>
#include <graphdsl/function.hpp>
#include <graphdsl/graphdsl.hpp>
#include <graphdsl/inspect.hpp>
#include <graphdsl/io.hpp>
#include <graphdsl/ipu.hpp>
#include <graphdsl/mpi.hpp>
#include <graphdsl/poplar.hpp>
#if __has_include(<pjrt_c_api.h>)
#include <graphdsl/xla.hpp>
#endif

std::string describe_in_first_file(const graphdsl::TensorType& type);
