// The passes that give sums of products to the host's matrix product. They act only for a target
// that has one.
//
// A *product* is a store `result[...] += left[...] * right[...]` whose three accesses are in range
// and have a constant stride along each of its loops. Its guard uses no loop. It keeps the meaning
// of any other store, and later passes leave its form alone.
#pragma once

#include "loops/tree.h"

namespace torch_ops {

// Makes a product of each contraction, and gives temporaries to the operands and results that need
// them.
void stage_products(Program& program, const Target& target);

// Runs a product by tiles of rows, with its producers and consumers, where they pass each other a
// temporary that is larger than any tensor.
void tile_products(Program& program, const Target& target);

// Ends the columns of a tile where a triangle ends.
void shorten_columns(Program& program, const Target& target);

// Keeps a product that is added up over many steps or tiles accurate.
void sum_products_in_runs(Program& program);

// Lets a product of half-precision tensors write its output, and gives the others wide operands.
void choose_product_dtypes(Program& program, const Variant& variant);

// The loops of a product, by what they index.
struct Roles {
  Values batch;    // all three
  Values rows;     // the result and the left operand
  Values columns;  // the result and the right operand
  Values terms;    // the operands

  Roles(const Values& loops, const Values& result, Value left, Value right);
  Roles(const Values& loops, const Store& product)
      : Roles(loops, product.indices, product.value[0], product.value[1]) {}
  const Values& of(Value loop) const;
};

// Whether the program has a product for that target.
bool has_products(const Program& program, const Variant& variant, const Target& target);

// The sizes for which a finished tree with products is the better one.
Value products_pay(const Tree& tree);

// A line for each product of the program, as the host's library gets it.
std::string describe_products(const Program& program, const Variant& variant);

}  // namespace torch_ops
