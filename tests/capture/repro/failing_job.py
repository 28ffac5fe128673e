"""Dies in the compiler, of one op inside a scan's loop, in a graph that holds a large constant."""

import torch
import torch_xla
from torch_xla.core import xla_builder
from torch_xla.experimental.scan import scan

WEIGHTS = torch.full((8, 8), 0.7654321) + torch.eye(8)


def with_weights(x):
    return x + xla_builder.Op.constant(x.builder(), WEIGHTS)


def body(carry, row):
    carry = (carry * 2).sin()
    carry = carry + row.to(torch.complex64).argsort()
    return carry.cos(), carry + 1


x = torch.ones(8, 8).to("xla").tanh()
constant = xla_builder.create_computation("weights", with_weights, xla_builder.tensor_shape([x]))
(x,) = torch_xla._XLAC._xla_user_computation("xla::weights", [x], constant)
y = scan(body, x[0], x)[1]  # A loop's ops keep no stacks, so this is the line at fault.
z = y.exp()
torch_xla.sync()
