#pragma once

// Runs the replicas of a program as the processes of an MPI job.
#include <graphdsl/graphdsl.hpp>
#include <graphdsl/mpi/executor.hpp>
