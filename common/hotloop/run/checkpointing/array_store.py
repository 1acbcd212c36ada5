"""Named arrays in Orbax's format, written and read a piece at a time.

Orbax's own handlers hold a second copy of all that they write, and keep no checksum.
"""

import asyncio
import json
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts
from numpy.typing import NDArray

from hotloop.run.checkpointing.records import ArrayRecord, Damaged, Piece, reading
from hotloop.sharding import is_split

_LEAST_PIECE, _LARGEST_PIECE, _PIECES_IN_A_STATE = 2**18, 2**24, 64
_PIECES_IN_FLIGHT, _THREAD_STACKS = 8, 2**25


@dataclass(frozen=True)
class StoredArray:
    """Slicing it reads the pieces that the slices touch, and checks each."""

    store: Any
    record: ArrayRecord

    @property
    def shape(self) -> tuple[int, ...]:
        return self.record.shape

    @property
    def dtype(self) -> Any:
        return np.dtype(self.record.dtype)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        first, last = _corners(() if index is ... else index, self.shape)
        values = np.empty(last - first, self.store.dtype.numpy_dtype)
        for piece in self.record.pieces:
            low, high = np.maximum(first, piece.start), np.minimum(last, piece.stop)
            if (low < high).all():
                part = _read(self.store, piece)[_slices(low - piece.start, high - piece.start)]
                values[_slices(low - first, high - first)] = part
        return values.view(self.dtype)


def open_arrays(folder: Path, records: Mapping[str, ArrayRecord]) -> dict[str, StoredArray]:
    context, arrays = ocp.type_handlers.get_ts_context(), {}
    base = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}
    kvstore = ts.KvStore.open(base | {"cache_pool": "cache_pool#ocdbt"}, context=context).result()
    places = {name: kvstore + f"{name.removesuffix('/')}/" for name in records}
    stores = {name: ts.open({"driver": "zarr"}, kvstore=places[name]) for name in records}
    for name, record in records.items():
        arrays[name] = StoredArray(store := stores[name].result(), record)
        covered = sum(math.prod(np.subtract(each.stop, each.start)) for each in record.pieces)
        if store.shape != record.shape or covered != math.prod(record.shape):
            raise Damaged(f"a part of its {name} is missing")
    return arrays


def load_whole(folder: Path) -> dict[str, NDArray[Any]]:
    """Of a checkpoint that lists no pieces."""
    alone = ocp.options.MultiprocessingOptions(None, {jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return {name: np.asarray(x) for name, x in handler.restore(folder).items()}


def memory_to_save(state_bytes: int) -> int:
    """At most, beyond the state itself."""
    return _PIECES_IN_FLIGHT * _piece_bytes(state_bytes) + _THREAD_STACKS


class Handler(ocp.PyTreeCheckpointHandler):  # type: ignore[misc]
    """Saves a dict of arrays. The first process then calls `seal(folder, records)`.

    That is before the checkpoint gets its name, so an error in `seal` leaves none.
    """

    def __init__(self, seal: Callable[[Path, dict[str, ArrayRecord]], None], options: Any) -> None:
        registry = ocp.type_handlers.create_type_handler_registry((_Leaf, _PieceWriter()))
        super().__init__(
            use_compression=False,  # weights do not shrink
            multiprocessing_options=options,
            type_handler_registry=registry,
        )
        self._seal = seal

    @staticmethod
    def arguments(arrays: Mapping[str, Any]) -> Any:
        arrays = arrays or {"nothing": np.zeros((), bool)}  # Orbax refuses an empty tree
        return ocp.args.PyTreeSave({name: _Leaf(x) for name, x in arrays.items()})

    def finalize(self, directory: Any) -> None:
        super().finalize(directory)  # merges what the processes wrote
        folder, records = Path(directory), dict[str, ArrayRecord]()
        for file in sorted(folder.glob("pieces-*.json")):
            for name, fields in json.loads(file.read_bytes()).items():
                record = ArrayRecord.model_validate(fields)
                if records.setdefault(name, record) is not record:
                    records[name].pieces += record.pieces
            file.unlink()
        records.pop("nothing", None)
        open_arrays(folder, records)
        self._seal(folder.parent, records)


class _Leaf:
    """A type of our own, by which Orbax chooses `_PieceWriter`."""

    def __init__(self, array: Any) -> None:
        self.array = array


class _PieceWriter(ocp.type_handlers.NumpyHandler):  # type: ignore[misc]
    """Each process writes its own shards, and reads them back. To Orbax they are NumPy arrays."""

    async def serialize(
        self, values: Sequence[_Leaf], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        limit = _piece_bytes(sum(leaf.array.nbytes for leaf in values))
        own = [(info, leaf.array) for info, leaf in zip(infos, values, strict=True)]
        own = [(info, array) for info, array in own if _own_shards(array)]
        stores = await asyncio.gather(*(_created(info, array, limit) for info, array in own))

        records, batch, batch_bytes = {}, ts.Transaction(atomic=True), 0
        for (info, array), store in zip(own, stores, strict=True):
            record = ArrayRecord(dtype=array.dtype.name, shape=array.shape, pieces=[])
            records[info.name] = record
            shape = store.chunk_layout.write_chunk.shape or ()
            for start, block in _blocks(_own_shards(array), shape):
                stop, block = start + block.shape, block.view(_stored_dtype(block.dtype))
                record.pieces.append(Piece(start.tolist(), stop.tolist(), _checksum(block)))
                await store.with_transaction(batch)[_slices(start, stop)].write(block)
                if (batch_bytes := batch_bytes + block.nbytes) >= limit // 2:
                    await batch.commit_async()
                    batch, batch_bytes = ts.Transaction(atomic=True), 0
        await batch.commit_async()

        for store, record in zip(stores, records.values(), strict=True):
            for piece in record.pieces:
                _read(store, piece)
        listing = json.dumps({name: record.model_dump() for name, record in records.items()})
        Path(infos[0].parent_dir, f"pieces-{jax.process_index()}.json").write_text(listing)
        return []


async def _created(info: Any, array: Any, piece_bytes: int) -> Any:
    (_, shard), *_ = _own_shards(array)
    piece = _piece_shape(shard.shape, array.shape, piece_bytes // array.dtype.itemsize)
    spec = ocp.type_handlers.get_json_tspec_write(
        info, True, array.shape, piece, _stored_dtype(array.dtype), jax.process_index()
    )
    return await ts.open(spec, create=True, context=info.ts_context)


def _own_shards(array: Any) -> list[tuple[NDArray[Any], Any]]:
    """Those that this process writes, each with its first index."""
    if not is_split(array) and jax.process_index() > 0:
        return []
    if not isinstance(array, jax.Array):
        return [(np.zeros(array.ndim, int), array)]
    shards = array.addressable_shards
    if is_split(array):
        shards = [shard for shard in shards if shard.replica_id == 0]
    distinct = {str(shard.index): shard for shard in shards}.values()
    return [(_corners(shard.index, array.shape)[0], shard.data) for shard in distinct]


def _blocks(
    shards: Sequence[tuple[NDArray[Any], Any]], shape: tuple[int, ...]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """The shards, cut into pieces of this shape on the host, each with its first index."""
    for origin, shard in shards:
        if isinstance(shard, jax.Array) and all(x.platform == "cpu" for x in shard.devices()):
            shard = np.asarray(shard)  # a view
        for corner in product(*map(range, [0] * len(shape), shard.shape, shape)):
            start = np.array(corner, int)
            yield origin + start, _on_host(shard, start, np.minimum(start + shape, shard.shape))


def _on_host(shard: Any, start: NDArray[Any], stop: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(shard, jax.Array):
        return np.asarray(shard[_slices(start, stop)])
    # A new array each time, as JAX keeps the host's copy for as long as an array lives.
    if shard.shape == tuple(stop - start):
        return np.asarray(jax.device_put(shard, may_alias=False))
    return np.asarray(jax.lax.dynamic_slice(shard, start.tolist(), (stop - start).tolist()))


def _piece_bytes(state_bytes: int) -> int:
    return min(max(state_bytes // _PIECES_IN_A_STATE, _LEAST_PIECE), _LARGEST_PIECE)


def _piece_shape(shard: Sequence[int], whole: Sequence[int], most: int) -> tuple[int, ...]:
    """Of about `most` numbers. No piece may span two shards, as two processes would write it."""
    shape = list(shard)
    for axis, length in enumerate(shard):
        parts = min(math.ceil(math.prod(shape) / most), length)
        if length < whole[axis]:
            divisors = [n for n in range(1, min(8 * parts, length) + 1) if length % n == 0]
            parts = next((n for n in divisors if n >= parts), divisors[-1])
        shape[axis] = math.ceil(length / parts)
    return tuple(shape)


def _stored_dtype(dtype: Any) -> Any:
    """TensorStore lacks some of the floats and integers that are narrower than 16 bits."""
    is_exotic = dtype.itemsize == 1 and dtype.name not in ("bool", "int8")
    return np.dtype(np.uint8) if is_exotic else dtype


def _read(store: Any, piece: Piece) -> NDArray[Any]:
    with reading():
        block = store[_slices(piece.start, piece.stop)].read().result()
    if _checksum(block) != piece.checksum:
        raise Damaged("its checksum is wrong")
    return block


def _checksum(block: NDArray[Any]) -> int:
    return zlib.crc32(block.ravel().view(np.uint8).data)


def _corners(index: Sequence[slice], shape: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
    first, last = np.zeros(len(shape), int), np.array(shape, int)
    for axis, each in enumerate(index):
        first[axis], last[axis], _ = each.indices(shape[axis])
    return first, last


def _slices(start: Any, stop: Any) -> tuple[slice, ...]:
    return tuple(slice(int(a), int(b)) for a, b in zip(start, stop, strict=True))
