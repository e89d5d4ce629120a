"""Data parallelism: each device takes its own part of every batch, and all take the mean of their gradients.

That mean is a single collective operation on one flat vector. Every host must trace the very same program, as XLA
pairs collectives by their places in it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Devices = Sequence[Any] | None
_AXIS = "shard"
_SPLIT = P(None, _AXIS)  # for arrays of (steps, shards, ...)
_REPLICATED = P()


def stack(trees: Sequence[Any]) -> Any:
    """Trees of one structure as a single one, with a new first axis on every leaf."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@dataclass(frozen=True)
class Shards:
    """One shard for each device. Without any, there is one shard, on JAX's default device."""

    devices: tuple[Any, ...] = ()

    @classmethod
    def over(cls, devices: Devices) -> Self:
        if devices is None:
            return cls()
        is_list = isinstance(devices, Sequence) and len(devices) > 0
        if not is_list or not all(isinstance(device, jax.Device) for device in devices):
            raise TypeError(f"`devices` must be a list of JAX devices, such as `jax.devices()`, not {devices!r}.")
        hosts = {device.process_index for device in devices}
        if hosts != {jax.process_index()} and len(hosts) != jax.process_count():
            raise ValueError("`devices` must all be this host's, or come from every host. Pass `jax.devices()`.")
        return cls(tuple(sorted(set(devices), key=lambda device: (device.process_index, device.id))))

    def __len__(self) -> int:
        return max(len(self.devices), 1)

    @property
    def own(self) -> list[int]:
        """The numbers of this host's shards."""
        if not self.devices:
            return [0]
        return [i for i, device in enumerate(self.devices) if device.process_index == jax.process_index()]

    @property
    def spans_hosts(self) -> bool:
        return len(self.own) < len(self)

    def gather(self, values: Any) -> np.ndarray:
        """(hosts, ...): every host's array, exactly. All must call this, with arrays of one shape and type."""
        values = np.asarray(values)
        if not self.spans_hosts:
            return values[None]
        as_bytes = np.frombuffer(values.tobytes(), np.uint8)  # JAX would narrow 64-bit numbers
        raw = process_allgather(as_bytes)
        return np.frombuffer(raw.tobytes(), values.dtype).reshape(-1, *values.shape)

    def join(self, batches: Sequence[Any]) -> Any:
        """A batch for each of this host's shards, as one."""
        return stack(batches) if self.devices else batches[0]

    def mean(self, tree: Any) -> Any:
        """Within `compile`, the mean over all shards."""
        if not self.devices:
            return tree
        flat, unravel = ravel_pytree(tree)
        return unravel(jax.lax.pmean(flat, _AXIS))

    def compile(self, function: Callable[..., Any]) -> Any:
        """Compile `function(batches, *shared)`, whose result must be the same on every shard.

        `batches` has joined batches stacked along its first axis. Pass the arguments through `place` first.
        """
        if not self.devices:
            return jax.jit(function)

        def on_one_shard(batches: Any, shared: Any) -> Any:
            own_batches = jax.tree.map(lambda x: x[:, 0], batches)
            return function(own_batches, *shared)

        specs = (_SPLIT, _REPLICATED)
        return jax.jit(jax.shard_map(on_one_shard, mesh=self._mesh, in_specs=specs, out_specs=P(), check_vma=False))

    def place(self, batches: Any, *shared: Any) -> tuple[Any, ...]:
        """The arguments of a compiled function: each device gets its own batches, and a copy of the rest."""
        if not self.devices:
            return batches, *shared
        return self._distribute(batches, _SPLIT), self._distribute(shared, _REPLICATED)

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    def _distribute(self, tree: Any, spec: P) -> Any:
        sharding = NamedSharding(self._mesh, spec)

        def one(array: Any) -> jax.Array:
            if getattr(array, "sharding", None) == sharding:
                return array
            return jax.make_array_from_process_local_data(sharding, np.asarray(array))

        return jax.tree.map(one, tree)


ONE_SHARD = Shards()
