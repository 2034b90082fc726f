// The grammar of shape strings.
//
//   shapes  = tensors "->" tensors
//   tensors = [ tensor { "," tensor } ]
//   tensor  = [ "saved" ] [ dtype | capital letter ] "[" [ ( "..." | sum ) { "," sum } ] "]"
//   sum     = product { ( "+" | "-" ) product }
//   product = factor { ( "*" | "//" ) factor }
//   factor  = { "-" } ( number | name | "(" sum ")" )
#pragma once

#include <string_view>

#include "signature/signature.h"

namespace torch_ops {

// Fills in the inputs and outputs, still unnamed, and the sizes and groups. It needs the
// attributes. Throws std::invalid_argument.
void parse_shapes(std::string_view text, Signature& signature);

}  // namespace torch_ops
