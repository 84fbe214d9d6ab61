#pragma once

// How hard the compiler works on a piece of code. Every program that includes the library pays for
// compiling it, so rare code is kept cheap.

/// Marks a function that sets a session up or reports an error, which is not worth optimising.
#if defined(__clang__)
#define GRAPHDSL_COLD [[gnu::cold, gnu::noinline, clang::optnone]]
#else
#define GRAPHDSL_COLD [[gnu::cold, gnu::noinline, gnu::optimize("O1")]]
#endif

/// Makes a function a template, so that only its callers instantiate the templates that it uses.
#define GRAPHDSL_ON_DEMAND template <class = void>

/// Unrolls the next loop completely, so that the arrays it indexes live in registers.
#define GRAPHDSL_UNROLLED _Pragma("GCC unroll 16")

/// Marks a function that handles vectors, so that it takes on its caller's instruction set.
#define GRAPHDSL_INLINE [[gnu::always_inline]] inline
/// The same for a lambda. It follows the parameter list.
#define GRAPHDSL_INLINE_LAMBDA __attribute__((always_inline))

/// Marks a function that only leads to such functions, from one that is flattened. GCC would
/// optimise all that it calls once more for each level that must be inlined.
#if defined(__clang__) && defined(__OPTIMIZE__)
#define GRAPHDSL_FLATTENED GRAPHDSL_INLINE
#else
#define GRAPHDSL_FLATTENED inline
#endif
