"""HDF5 files: ArviZ's netCDF, which PyMC and others write, and bilby's results."""

from pathlib import Path

from hotloop.flows.readers import bilby, objects
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError, first_line

SIGNATURE = b"\x89HDF"


def read(path: Path) -> Table:
    try:
        import h5netcdf  # noqa: F401
        import h5py
        import xarray
    except ImportError as error:
        raise InputError("an HDF5 file needs more: pip install h5netcdf h5py xarray") from error
    try:
        with h5py.File(path) as file:
            if "posterior" not in file:
                raise InputError("it has no group named posterior, as ArviZ's and bilby's have")
            if "draw" not in file["posterior"]:
                return bilby.from_hdf5(file)
        with xarray.open_dataset(path, group="posterior", engine="h5netcdf") as posterior:
            return objects.from_xarray(posterior)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"it is not a readable HDF5 file ({first_line(error)})") from error
