"""What a user declares of LAMMPS's files. It is apart, as the reader loads pandas."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, FiniteFloat


class Lammps(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    units: Literal["real", "metal", "lj"] | None = None
    state: str = "v_param"  # the column of λ
    steps: dict[str, FiniteFloat] | None = None  # by how much each compute changes that
