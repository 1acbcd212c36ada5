"""From a chain to arrays of one shape, and from trained parameters back to a flow.

There is a MAF, or member, for each cluster and each place in the ensemble. Rows are drawn for
every member in proportion to their weights, beforehand and equally many. So clusters of any sizes
stack into one array and train as one program, whose shapes do not depend on the chain's length.
"""

import copy
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
from pydantic import Field
from scipy import linalg

from hotloop.flows.backend import Array, Floats, Integers
from hotloop.flows.chain import BLOCKS, Chain, blocks, resampled
from hotloop.flows.clusters import Cluster, find_clusters
from hotloop.flows.flow import Flow, Members, Model
from hotloop.flows.layout import Layout, with_limits
from hotloop.flows.maf import Params
from hotloop.flows.truncated import TruncatedMAF
from hotloop.flows.unbounding import LOG_SQRT_2PI, Unbounding
from hotloop.inputs import InputError

FOLDS = 5  # member e of an ensemble is validated on fold e % 5, and trained on the others
TRAINING_ROWS = 2**16  # for each member
VALIDATION_ROWS = 2**11
DISTINCT_ROWS = 2**17  # of a cluster, at most, from which those are drawn
MAX_BYTES = 2**31

Size = Annotated[int, Field(ge=1, le=100)]
BatchSize = Annotated[int, Field(ge=1, le=TRAINING_ROWS)]


class Rows(NamedTuple):
    """Whitened points, with a leading axis of members."""

    z: Array  # (M, D, rows), and below them any limits
    weights: Array  # (M, rows), summing to 1
    offset: Array  # (M,), which turns an NLL of z into one in the user's units
    share: Array  # (M,), of the whole posterior
    maf: Any = None  # what is fitted to them. It holds no arrays, so one loop serves any model


class Data(NamedTuple):
    batches: Rows  # with another axis in front
    valid: Rows

    def batch(self, key: jax.Array, step_number: jax.Array) -> Rows:
        """They were drawn beforehand, so the key is not used."""
        return jax.tree.map(lambda x: x[step_number % len(x)], self.batches)


class Ensemble:
    def __init__(
        self,
        chain: Chain,
        clusters: int | str,
        size: int,
        batch_size: int,
        seed: int,
        layout: Layout | None = None,
    ) -> None:
        self.chain, self.size, self.layout = chain, size, layout or Layout()
        self._x = self.layout.inward(chain.x, chain.bounds)
        self._generator = np.random.default_rng(seed)
        self.clusters = find_clusters(replace(chain, x=self._x), clusters, self._generator)
        self.members = len(self.clusters) * size
        masses = np.array([chain.weights[c.rows] @ c.shares for c in self.clusters])
        self.masses: Floats = masses / masses.sum()
        self.folds = np.full((len(self.clusters), len(chain.x)), -1, np.int8)

        row_bytes = 4 * self.members * (len(chain.names) + 2 * len(self.layout.truncated) + 1)
        rows = np.clip(2**27 // row_bytes, TRAINING_ROWS // 8, TRAINING_ROWS)
        self._shape = max(rows // batch_size, 1), batch_size
        if row_bytes * max(rows, batch_size) > MAX_BYTES:
            raise InputError(
                f"the batches of {self.members:,} flows would take over {MAX_BYTES >> 30} GiB; "
                "lower ensemble, clusters or batch_size"
            )

        self._unboundings: list[Unbounding] = []
        self._whitenings: list[tuple[Floats, Floats]] = []
        parts = [part for i, c in enumerate(self.clusters) for part in self._prepare(i, c)]
        self.data = Data(
            jax.tree.map(lambda *x: np.stack(x, 1), *(part.batches for part in parts)),
            jax.tree.map(lambda *x: np.stack(x), *(part.valid for part in parts)),
        )

    def init(self, maf: Model) -> tuple[Params, Floats]:
        """Parameters that make each member a standard normal, and its validation NLL."""
        if (size := 16 * self.members * np.prod(maf.shape)) > MAX_BYTES:
            raise InputError(f"the networks would take {size / 2**30:,.0f} GiB; make them smaller")
        generator = copy.deepcopy(self._generator)  # alike at each call
        z, weights, offset, *_ = self.data.valid
        if isinstance(maf, TruncatedMAF):
            some = np.concatenate(self.data.batches.z[:32, :: self.size], -1)
            params = maf.init(generator, some, self.size)
            return params, (offset - (maf.log_prob(params, z) * weights).sum(1)).astype(z.dtype)
        nll = ((z**2 / 2 + LOG_SQRT_2PI).sum(1) * weights).sum(1) + offset
        return maf.init(generator, self.members), nll

    def data_for(self, maf: Model) -> Data:
        return Data(*(rows._replace(maf=maf) for rows in self.data))

    def flow(self, maf: Model, params: Params) -> Flow:
        def by_cluster(x: Array) -> Array:
            return np.asarray(x).reshape(-1, self.size, *x.shape[1:])

        mean, cholesky = map(np.array, zip(*self._whitenings, strict=True))
        _, _, loc, scale = map(np.array, zip(*self._unboundings, strict=True))
        members = jax.tree.map(by_cluster, Members(mean[..., None], cholesky, params))
        about = self.chain.names, self.chain.priors, self.chain.log_evidence
        flow = Flow(*about, maf, self.masses, loc, scale, members, self.layout, self.chain.latex)
        return replace(flow, prior_offset=self.chain.prior_offset)

    def _prepare(self, index: int, cluster: Cluster) -> list[Data]:
        weights: Floats = self.chain.weights[cluster.rows] * cluster.shares
        folds = self.folds[index, cluster.rows] = self._deal(weights)
        kept, weights = self._thinned(weights, DISTINCT_ROWS)
        x, folds = self._x[cluster.rows[kept]], folds[kept]
        if not np.ptp(x, axis=0).all():
            raise self._flat(cluster)
        unbounding = Unbounding.fit(x, weights, *self.layout.probit_box(self.chain.bounds).T)
        self._unboundings.append(unbounding)
        y, log_slopes = unbounding.forward(x)
        ends = self.layout.ends(self.chain.bounds, unbounding.loc, unbounding.scale)
        log_det = log_slopes.sum(1) + np.log(self.masses[index] / cluster.shares[kept])
        log_det += self.layout.log_slope(self.chain.x[cluster.rows[kept]])
        share = self.masses[index] / self.size

        parts = []
        for member in range(self.size):
            held_out = folds == member % FOLDS
            if held_out.all() or not held_out.any():
                raise InputError(f"a few rows hold most of the weight of cluster {cluster.name}")
            z, log_scale = self._whitened(y, ends, weights * ~held_out, cluster)
            rows = z, log_det + log_scale, share
            batches = _rows(*rows, *self._batches(weights * ~held_out))
            parts.append(Data(batches, _rows(*rows, *self._validation(weights * held_out))))
        return parts

    def _deal(self, weights: Floats) -> Integers:
        """Folds of about equal weight. Correlated neighbours must not stand on both sides."""
        if self.chain.correlated and len(np.unique(stretches := blocks(weights))) == BLOCKS:
            turns = np.tile(np.arange(FOLDS), (BLOCKS // FOLDS, 1))
            return self._generator.permuted(turns, axis=1).ravel()[stretches]
        folds, order = np.empty(len(weights), np.intp), self._generator.permutation(len(weights))
        folds[order[np.argsort(weights[order], kind="stable")]] = np.arange(len(weights)) % FOLDS
        return folds

    def _whitened(
        self, y: Floats, ends: Floats, weights: Floats, cluster: Cluster
    ) -> tuple[Floats, float]:
        """By the training rows alone, or validation would flatter the Gaussian."""
        mean = np.average(y, 0, weights)
        covariance = np.atleast_2d(np.cov(y.T, aweights=weights))
        linear = np.arange(len(mean)) >= self.layout.circular  # a shear would break a circle
        covariance *= np.outer(linear, linear) | np.eye(len(mean), dtype=bool)
        try:
            cholesky = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError as error:
            raise self._flat(cluster) from error
        self._whitenings.append((mean, cholesky))
        z = linalg.solve_triangular(cholesky, (y - mean).T, lower=True)
        z = with_limits(z, ends, mean[:, None], cholesky)
        return z.astype(np.float32), -np.log(np.diag(cholesky)).sum()

    def _batches(self, weights: Floats) -> tuple[Integers, Floats]:
        rows = resampled(weights, self._shape[0] * self._shape[1], self._generator)
        return self._generator.permutation(rows).reshape(self._shape), np.ones(self._shape)

    def _validation(self, weights: Floats) -> tuple[Integers, Floats]:
        rows, weights = self._thinned(weights, VALIDATION_ROWS)
        padding = 0, VALIDATION_ROWS - len(rows)
        return np.pad(rows, padding, "edge"), np.pad(weights, padding)

    def _thinned(self, weights: Floats, most: int) -> tuple[Integers, Floats]:
        if len(rows := np.flatnonzero(weights)) <= most:
            return rows, weights[rows]
        rows, counts = np.unique(resampled(weights, most, self._generator), return_counts=True)
        return rows, counts / most

    @staticmethod
    def _flat(cluster: Cluster) -> InputError:
        return InputError(
            f"the rows of cluster {cluster.name} lie in a plane, so they have no density. "
            "Is one of the parameters discrete, or did the chain stand still?"
        )


def _rows(z: Floats, log_det: Floats, share: float, rows: Integers, weights: Floats) -> Rows:
    weights = weights / weights.sum(-1, keepdims=True)
    offset = -(weights * log_det[rows]).sum(-1)
    fields = np.moveaxis(z[:, rows], 0, -2), weights, offset, np.full(offset.shape, share)
    return Rows(*(np.asarray(x, np.float32) for x in fields))
