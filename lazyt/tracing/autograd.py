"""A program as one node of torch's autograd graph. This module imports torch, so it is imported on first use."""

from typing import Any

import torch

from lazyt.tracing.program import Program


class Differentiable(torch.autograd.Function):
    """The backward pass is a program too, and goes through this class, so derivatives of any order work."""

    @staticmethod
    def forward(context: Any, program: Program, *arguments: Any) -> tuple[torch.Tensor, ...]:
        context.program = program
        context.set_materialize_grads(False)
        context.save_for_backward(*(x if torch.is_tensor(x) else None for x in arguments))
        # Copies, because torch notices later changes only to tensors.
        context.others = [None if torch.is_tensor(x) else x.copy() for x in arguments]
        context.state = [x.get_value(return_internal_type=True) for x in program.shared]
        results = program.run(*arguments)
        context.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        arguments = [other if saved is None else saved for saved, other in zip(context.saved_tensors, context.others)]
        wanted = tuple(k for k, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed)
        seeds = {k: cotangent for k, cotangent in enumerate(cotangents) if cotangent is not None}
        gradients: list[torch.Tensor | None] = [None] * len(arguments)
        if seeds:
            backward = context.program.backward(wanted, tuple(seeds))
            for k, gradient in zip(wanted, run(backward, [*arguments, *context.state, *seeds.values()])):
                gradients[k] = gradient.to(arguments[k].device)
        return None, *gradients


def run(program: Program, arguments: list[Any]) -> Any:
    """The program's results, joined to the autograd graph if some argument is in it."""
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in arguments):
        return Differentiable.apply(program, *arguments)
    return program.run(*arguments)
