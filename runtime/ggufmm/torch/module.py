"""A module that owns quantized weights: moving, copying, saving and loading them."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ggufmm import checks
from ggufmm.checks import Weights
from ggufmm.errors import InputError
from ggufmm.torch import custom_ops, shortcut, stored
from ggufmm.torch.arrays import LIBRARY
from ggufmm.torch.functions import is_watched

type Device = torch.device | str | int | None


def check_bias(bias: Tensor | None, w: Weights) -> None:
    if bias is not None and (not isinstance(bias, Tensor) or bias.shape != checks.bias_shape(w)):
        raise InputError(f"bias must be a torch tensor of shape {checks.bias_shape(w)}")


def bias_parameter(bias: Tensor | None, device: torch.device) -> nn.Parameter | None:
    return None if bias is None else nn.Parameter(bias.detach().to(device), bias.requires_grad)


class QuantizedModule(nn.Module):
    """`weight` is a frozen parameter of bytes, which casts leave alone and which modules can share."""

    def __init__(self, w: Weights, bias: Tensor | None, device: Device) -> None:
        nn.Module.__init__(self)  # not that of a dense layer among the bases, which would allocate its weights
        check_bias(bias, w)
        self.description = stored.describe(w)
        data = stored.data_of(w)
        # Host bytes may be a read-only mapping of a file.
        data = data.to(data.device if device is None else device, copy=not LIBRARY.holds(data))
        self.weight = nn.Parameter(stored.ready_to_run(data, self.description), requires_grad=False)
        self.register_parameter("bias", bias_parameter(bias, data.device))

    @property
    def quantized(self) -> Weights:
        """A copy of the weights on the host."""
        return stored.host_weights(stored.gguf_bytes(self.weight.data, self.description).clone(), self.description)

    def extra_repr(self) -> str:
        form = stored.form_of(self.description)
        activation = f", activation={form.activation}" if form.activation else ""
        return f"{form.type}, shape={form.shape}, bias={self.bias is not None}{activation}"

    def reset_parameters(self) -> None:
        raise InputError("quantized weights cannot be initialized afresh")

    def multiply(self, x: Tensor, ids: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        """`matmul_id`, or `matmul` if there are no ids."""
        data, bias, device_type = self.weight, self.bias, "cuda" if x.is_cuda else "cpu"
        if torch.is_autocast_enabled(device_type):
            x = x.to(torch.get_autocast_dtype(device_type))
            bias, weights = (None if given is None else given.float() for given in (bias, weights))
        if not is_watched(x, data, bias, ids, weights):
            return shortcut.multiply(x, stored.weights_of(data, self.description), bias, ids, weights)
        return custom_ops.multiply(x, data, self.description, bias, ids, weights, None)

    def _prepare(self) -> None:
        self.weight.data = stored.ready_to_run(self.weight.data, self.description)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._prepare()
        return self

    def get_extra_state(self) -> Tensor:
        """A tensor, as safetensors can hold nothing else."""
        return torch.tensor(list(self.description.encode()), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Nothing is left to do: the description is loaded together with the bytes that it describes."""

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.weight.ndim == 1:
            destination[prefix + "weight"] = stored.gguf_bytes(self.weight.data, self.description)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (data := state.get(prefix + "weight")) is None:
            return super()._load_from_state_dict(state, prefix, *rest)  # type: ignore[no-any-return]
        if (saved := state.get(prefix + "_extra_state")) is None:
            raise InputError(f"{prefix}weight comes without {prefix}_extra_state, which gives its type")
        description = bytes(saved.tolist()).decode()
        own, form = stored.form_of(self.description), stored.form_of(description)
        if (form.shape, form.activation) != (own.shape, own.activation):
            raise InputError(
                f"{prefix}weight was saved with shape {form.shape} and activation {form.activation}, "
                f"but this layer has {own.shape} and {own.activation}"
            )
        stored.check_gguf_bytes(data, form)
        self.description, self.weight.data = description, self.weight.new_empty(data.shape)
        super()._load_from_state_dict(state, prefix, *rest)
        return self._prepare()

    def __getstate__(self) -> dict[str, Any]:
        """The prepared layout may change between releases, so a pickle holds GGUF bytes too."""
        state: dict[str, Any] = super().__getstate__()
        if self.weight.ndim == 1:
            data = stored.gguf_bytes(self.weight.data, self.description).to(self.weight.device)
            state["_parameters"] = self._parameters | {"weight": nn.Parameter(data, requires_grad=False)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._prepare()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, it keeps the layout, and so what modules share."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(super().__getstate__(), memo))
        return twin
