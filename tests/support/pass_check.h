// Tests of one pass, which show its IR before and after.
#pragma once

#include <gtest/gtest.h>

#include "compiler/driver/options.h"
#include "compiler/passes/fusion.h"
#include "support/random_graph.h"

namespace planish::test {

using GraphPass = std::function<graph::GraphPtr(const graph::Graph&)>;

/// The pipeline's pass of that name. The target is fixed, so that a test sees the same IR on every machine.
GraphPass pass_named(std::string_view name, const compiler::Options& options = {{find_target("x86-64-v3")}});

/// Compares two texts line by line, leaving aside blank lines and the indentation that all lines share.
testing::AssertionResult same_text(const std::string& actual, const std::string& expected);

/// Whether `network` prints as `before`, `pass` makes a valid graph of it that prints as `after`, and the interpreter
/// gives both the same outputs, to within `tolerance` times the largest.
testing::AssertionResult rewrites(const GraphPass& pass, const Case& network, const std::string& before,
                                  const std::string& after, double tolerance = 0);

/// The same for a graph that the pass must not change.
inline testing::AssertionResult keeps(const GraphPass& pass, const Case& network, const std::string& text) {
  return rewrites(pass, network, text, text);
}

/// Whether `network` prints as `text`, and `groups` as `kernels`: a line for each, with its operators joined by '+'.
/// Also interprets the groups one by one, keeping only the result of each, which must give the graph's outputs.
testing::AssertionResult groups_as(const std::vector<passes::Group>& groups, const Case& network,
                                   const std::string& text, const std::string& kernels);

}  // namespace planish::test
