#pragma once

// Every program that includes the library pays for compiling it. These keep rare code cheap.

/// Marks a function that sets a session up or reports an error, which is not worth optimising.
#if defined(__clang__)
#define GRAPHDSL_COLD [[gnu::cold, gnu::noinline, clang::optnone]]
#else
#define GRAPHDSL_COLD [[gnu::cold, gnu::noinline, gnu::optimize("O1")]]
#endif

/// Makes a function a template, so that only its callers instantiate the templates that it uses.
#define GRAPHDSL_ON_DEMAND template <class = void>
